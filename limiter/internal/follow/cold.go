package follow

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Until a host has answered, coldCalls may go. Later ones wait for that answer, for
// coldWait or a thirtieth of their time, whichever is less.
const (
	coldCalls = 96
	coldWait  = time.Second
)

// coldStart keeps a first burst from being spent before the host can state its quota.
type coldStart struct {
	calls atomic.Int64 // counted only until it ends
	ended chan struct{}
	once  sync.Once
}

func (s *coldStart) end() { s.once.Do(func() { close(s.ended) }) }

// await holds c until the first answer, but not past cutoff.
func (s *coldStart) await(c *stack.Call, cutoff mono.Time) {
	select {
	case <-s.ended:
	default:
		if now := mono.Now(); s.calls.Add(1) > coldCalls {
			c.Sleep(min(coldWait, c.Deadline.Sub(now)/30, cutoff.Sub(now)), s.ended)
			c.Waited(now, transport.ReasonQuota, transport.Rule{})
		}
	}
}
