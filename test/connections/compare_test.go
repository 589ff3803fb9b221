package connections_test

import (
	"bytes"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// setting is one thing that a user configures, with a use of the client that shows its effect.
type setting struct {
	over memnet.Protocol
	set  func(*trial)
	use  func(*trial) // one GET, if nil
}

// trial is one run of a setting. Its notes are what the user could have seen.
type trial struct {
	*memnet.Net
	t    *testing.T
	from *http.Transport
	rt   http.RoundTripper
	url  string

	mu    sync.Mutex
	notes []string
	heard bytes.Buffer
}

// compare checks that each setting has an effect on a plain transport, and the same effect through the full stack.
func compare(t *testing.T, settings map[string]setting) {
	const plain, fullStack = false, true
	for name, s := range settings {
		t.Run(name, func(t *testing.T) {
			want := s.run(t, plain, false)
			assert.NotEqual(t, want, setting{s.over, func(*trial) {}, s.use}.run(t, plain, false), "the setting has no effect to keep")
			assert.Equal(t, want, s.run(t, fullStack, false), "on a healthy host")
			assert.Equal(t, s.run(t, plain, true), s.run(t, fullStack, true), "after a failure")
		})
	}
}

func (s setting) run(t *testing.T, fullStack, afterFailure bool) (notes []string) {
	inBubble(t, func(t *testing.T) {
		tr := &trial{Net: memnet.Start(t, byPath), t: t, url: s.over.URL("api")}
		tr.Heard = func(p []byte) { tr.locked(func() { tr.heard.Write(p) }) }
		tr.from = tr.Transport(s.over)
		s.set(tr)
		if tr.rt = tr.from; fullStack {
			tr.rt = transport.NewBase(tr.from, idle)
		}
		if afterFailure {
			stub.Get(t.Context(), tr.rt, tr.url+"/unavailable")
			synctest.Wait()
			(&http.Client{Transport: tr.rt}).CloseIdleConnections()
			synctest.Wait()
			tr.locked(func() { tr.notes, tr.heard = nil, bytes.Buffer{} })
		}
		if fullStack {
			tr.rt = resilienthttp.New(tr.rt)
		}
		if s.use == nil {
			tr.get("/")
		} else {
			s.use(tr)
		}
		synctest.Wait()
		tr.locked(func() { notes = slices.Sorted(slices.Values(tr.notes)) })
	})
	return notes
}

func (tr *trial) locked(do func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	do()
}

func (tr *trial) note(what ...any) {
	tr.locked(func() { tr.notes = append(tr.notes, fmt.Sprintln(what...)) })
}

func (tr *trial) get(path string) {
	tr.do(stub.Request(tr.t.Context(), http.MethodGet, tr.url+path, ""))
}

// postOnce sends a request that nothing may send again.
func (tr *trial) postOnce(path, content string, header ...string) {
	req := stub.Request(resilienthttp.WithMaxAttempts(tr.t.Context(), 1), http.MethodPost, tr.url+path, content, header...)
	req.GetBody = nil
	tr.do(req)
}

func (tr *trial) do(req *http.Request) {
	if got := stub.Do(tr.rt, req); got.Err != nil {
		tr.note("failed after", got.Took, got.Err)
	} else {
		tr.note(got.Resp.Proto, got.Status, got.Content, "after", got.Took)
	}
}

// wire returns all that the server has read.
func (tr *trial) wire() (heard []byte) {
	synctest.Wait()
	tr.locked(func() { heard = bytes.Clone(tr.heard.Bytes()) })
	return heard
}

// assertEveryField fails for each exported field of T that has no setting of its name, and is not among the others.
func assertEveryField[T any](t *testing.T, settings map[string]setting, others ...string) {
	for field := range reflect.TypeFor[T]().Fields() {
		_, has := settings[field.Name]
		assert.True(t, has || !field.IsExported() || slices.Contains(others, field.Name), "no row for %s", field.Name)
	}
}
