package dropin_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestCursorLosesNoPageToASlowAnswer(t *testing.T) {
	for _, takes := range []time.Duration{1500 * time.Millisecond, 25 * time.Second} {
		bothGet(t, "1 2 3 4 5", func(t *testing.T, over wrapper) string {
			var cursor atomic.Int32
			rt := over(stub.Func(func(req *http.Request) (*http.Response, error) {
				page, delay := cursor.Add(1), 10*time.Millisecond
				if page == 3 {
					delay = takes
				}
				return stub.After(delay, stub.Reply(200, fmt.Sprint(page)))(req)
			}))
			var pages []string
			for range 5 {
				pages = append(pages, get(t, rt, "https://api.test/cursor/next").Content)
			}
			return strings.Join(pages, " ")
		})
	}
}

// Socket.IO's server ends a session that has two polls open at once.
func TestSessionHasOnePollAtATime(t *testing.T) {
	bothGet(t, 1, func(t *testing.T, over wrapper) int {
		host := stub.NewHost(quick, quick, stub.After(25*time.Second, stub.Reply(200, "ping")))
		rt := over(host)
		for range 5 {
			assert.Equal(t, 200, get(t, rt, "https://api.test/socket.io/?EIO=4&transport=polling&sid=a").Status)
		}
		return host.Peak()
	})
}

func TestCostlyQueryHasTheHostToItself(t *testing.T) {
	bothGet(t, 200, func(_ *testing.T, over wrapper) int {
		const slice = 10 * time.Millisecond
		var running atomic.Int64
		rt := over(stub.Func(func(req *http.Request) (*http.Response, error) {
			running.Add(1)
			defer running.Add(-1)
			work, _ := time.ParseDuration(req.URL.Query().Get("work"))
			for work > 0 && stub.Sleep(req.Context(), slice) {
				work -= slice / time.Duration(running.Load()) // the queries share the host's capacity
			}
			return stub.After(0, stub.Status(200))(req)
		}))
		for range 20 {
			stub.GetWithin(30*time.Second, rt, "https://api.test/query?work=10ms")
		}
		return stub.GetWithin(30*time.Second, rt, "https://api.test/query?work=18s").Status
	})
}
