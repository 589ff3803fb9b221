package dropin_test

import (
	"net/http"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func TestDroppedClientIsCollectedWhileItsObserverLives(t *testing.T) {
	for name, edit := range map[string]func(*policy){"default": nil, "all on": allOn} {
		bubble(t, name, func(t *testing.T) {
			m, next := metrics.New(), stub.NewHost(stub.Status(503), stub.Status(200))
			rt := tuned(next, edit, resilienthttp.WithObserver(m))
			assertAnswer(t, get(t, rt, stub.URL), 200, "OK")
			assertAnswer(t, call(t, rt, http.MethodPost, stub.URL, "order"), 200, "OK")
			scrape(t, m)

			// Every route points to next, so next is collected only once they all are.
			client, below := weak.Make(rt), weak.Make(next)
			time.Sleep(time.Hour) // for the timers to end
			for range 3 {         // a sync.Pool keeps its items through one collection
				runtime.GC()
			}
			assert.Nil(t, client.Value(), "the client is kept")
			assert.Nil(t, below.Value(), "a route of the client is kept")
			runtime.KeepAlive(m)
		})
	}
}
