package retry_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

func TestOverloadWithholdsOnlyRetriesOf503sAndOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost()
		rt := retry.New(host, noDelay)
		sends := func(reply stub.Func, calls int) int {
			host.Play(reply)
			before := host.Count()
			for range calls {
				stub.Get(t.Context(), rt, stub.URL)
			}
			return host.Count() - before
		}
		sends(stub.After(10*ms, ok), 20)
		sends(stub.After(ms, unavailable), 4)
		time.Sleep(ms)
		sends(stub.After(900*ms, ok), 1)
		assert.Equal(t, 1, sends(unavailable, 1))
		assert.Equal(t, 3, sends(stub.Status(502), 1))
		time.Sleep(time.Minute)
		assert.Equal(t, 3, sends(unavailable, 1))
	})
}
func TestWhichSlowAnswerIsASignOfOverload(t *testing.T) {
	for name, tc := range map[string]struct {
		slowPath string
		early    bool // the slow answer is asked for before the first 503
		retried  bool
	}{
		"a quick route that has slowed is one":       {"/items", false, false},
		"a route that was always slow is not":        {"/reports", false, true},
		"an answer asked for before the 503s is not": {"/items", true, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				quick, slow := stub.After(10*time.Millisecond, stub.Status(200)), stub.After(900*time.Millisecond, stub.Status(200))
				host := stub.NewHost(slow, quick)
				rt := retry.New(host)
				get := func(path string) { stub.Get(t.Context(), rt, "https://api.test"+path) }
				shed := func() {
					host.Play(stub.Status(503))
					stub.Together(4, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
				}
				get("/reports")
				for range 20 {
					get("/items")
				}
				if !tc.early {
					shed()
				}
				host.Play(slow)
				go get(tc.slowPath)
				if time.Sleep(time.Millisecond); tc.early {
					shed()
				}
				time.Sleep(time.Second)

				before := host.Count()
				shed()
				assert.Equal(t, tc.retried, host.Count()-before > 4)
			})
		})
	}
}
