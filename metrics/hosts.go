package metrics

import (
	"strings"
	"sync"
	"sync/atomic"
)

const otherHosts = "other"

// hostLabels gives the first hosts, or endpoints, that it meets a label of their own.
type hostLabels struct {
	most  int64
	given sync.Map // host to label

	mu    sync.Mutex // held to give one
	count atomic.Int64
}

func (l *hostLabels) label(host string, named bool) string {
	if named {
		return host // a pattern is valid text
	}
	full := l.count.Load() >= l.most // read first, so that a host given the last label is found below
	if label, ok := l.given.Load(host); ok {
		return label.(string)
	}
	if full {
		return otherHosts
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if label, ok := l.given.Load(host); ok {
		return label.(string)
	}
	if l.count.Load() >= l.most {
		return otherHosts
	}
	label := strings.ToValidUTF8(host, "\uFFFD")
	l.given.Store(host, label)
	l.count.Add(1)
	return label
}
