package connections_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestEveryTraceHookFiresAsWithNetHTTP(t *testing.T) {
	fired := map[string]bool{}
	for _, http2 := range []bool{false, true} {
		set := replicas.Start(t, 1, http2, func(_ int, w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusEarlyHints)
			byPath(w, r)
			_, _ = io.WriteString(w, "ok")
		})
		newPlain := func() *http.Transport {
			from := set.Transport()
			from.ExpectContinueTimeout = time.Minute
			return from
		}
		want := traceTwoCalls(t, newPlain(), set.URL)
		for name := range want {
			fired[name] = true
		}
		assert.Equal(t, want, traceTwoCalls(t, ours(newPlain()), set.URL), "on a healthy host")
		limited := ours(newPlain(), func(p *policy) { p.Timeout.Connect = time.Minute })
		assert.Equal(t, want, traceTwoCalls(t, limited, set.URL), "with Timeout.Connect set")

		base := transport.NewBase(newPlain(), idle)
		fail(t, base, set.URL)
		assert.Equal(t, want, traceTwoCalls(t, resilienthttp.New(base), set.URL), "after a failure")
	}
	for field := range reflect.TypeFor[httptrace.ClientTrace]().Fields() {
		assert.True(t, fired[field.Name], "nothing here fires %s", field.Name)
	}
}

// traceTwoCalls sets every hook, and returns what each was told, by its name.
func traceTwoCalls(t *testing.T, rt http.RoundTripper, url string) map[string][]string {
	var mu sync.Mutex
	told, trace := map[string][]string{}, new(httptrace.ClientTrace)
	for field, hook := range reflect.ValueOf(trace).Elem().Fields() {
		hook.Set(reflect.MakeFunc(field.Type, func(args []reflect.Value) (results []reflect.Value) {
			mu.Lock()
			defer mu.Unlock()
			told[field.Name] = append(told[field.Name], describe(args))
			slices.Sort(told[field.Name])
			for result := range field.Type.Outs() {
				results = append(results, reflect.Zero(result))
			}
			return results
		}))
	}
	ctx := httptrace.WithClientTrace(t.Context(), trace)
	assertAnswered(t, stub.Do(rt, stub.Request(ctx, http.MethodPost, url, "order", "Expect", "100-continue")), stub.Get(ctx, rt, url))
	assert.Eventually(t, func() bool { // this hook may run after the answer has come
		mu.Lock()
		defer mu.Unlock()
		return len(told["WroteRequest"]) >= 2
	}, 10*time.Second, time.Millisecond)
	return told
}

// describe leaves out what differs from one connection to the next.
func describe(args []reflect.Value) (text string) {
	for _, arg := range args {
		switch value := arg.Interface().(type) {
		case httptrace.GotConnInfo:
			text += fmt.Sprintf("%T %v %v", value.Conn, value.Conn.RemoteAddr(), value.Reused)
		case string, int, []string, error, httptrace.DNSStartInfo, httptrace.DNSDoneInfo, httptrace.WroteRequestInfo:
			text += fmt.Sprint(value, " ")
		}
	}
	return text
}
