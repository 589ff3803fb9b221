package dropin_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// handledBy is a host that runs a handler, which goes on even if its caller has left.
func handledBy(h http.Handler) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req.Clone(context.Background()))
		resp := w.Result()
		resp.Request = req
		return resp, nil
	}
}

func TestWriteThatOutlastsItsServersTimeoutRunsOnce(t *testing.T) {
	for name, guard := range map[string]func(http.Handler) http.Handler{
		"http.TimeoutHandler's 503": func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Second, "") },
		"a 408": func(h http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				go h.ServeHTTP(httptest.NewRecorder(), r)
				time.Sleep(time.Second)
				w.WriteHeader(http.StatusRequestTimeout)
			})
		},
	} {
		for _, method := range []string{http.MethodPut, http.MethodDelete} {
			t.Run(method+" and "+name, func(t *testing.T) {
				bothGet(t, 1, func(t *testing.T, over wrapper) int32 {
					var rotations atomic.Int32
					rotate := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
						time.Sleep(2 * time.Second)
						rotations.Add(1)
					})
					call(t, over(handledBy(guard(rotate))), method, "https://api.test/keys/a/rotate", "")
					time.Sleep(time.Minute)
					return rotations.Load()
				})
			})
		}
	}
}

func TestDenialThatTakesTheLastOfAQuotaIsNoThrottle(t *testing.T) {
	bothGet(t, 403, func(t *testing.T, over wrapper) int {
		var revoked bool
		host := stub.NewHost(handledBy(limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if revoked {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			w.Header().Set("Cache-Control", "public, max-age=60")
			_, _ = io.WriteString(w, "secret")
		}), func(c *limiter.HandlerConfig) { c.Rate, c.Burst = 1, 1 })))
		rt := over(host)
		assertAnswer(t, get(t, rt, stub.URL), 200, "secret")
		time.Sleep(time.Second)

		revoked = true
		got := get(t, rt, stub.URL)
		assert.Contains(t, got.Resp.Header.Get("RateLimit"), "r=0")
		assert.Zero(t, got.Took)
		assert.Equal(t, 2, host.Count())
		return got.Status
	})
}
