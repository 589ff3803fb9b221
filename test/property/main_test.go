// Package property_test checks the client's promises on random input. The seed
// is fixed; to search further, run:
//
//	go test ./test/property -rapid.checks=20000 -rapid.seed=0
//
// The numbered promises are checked on drawn scenes, which have flags of their own:
//
//	go test ./test/property -scenes=1000 -scenes.first=5000
package property_test

import (
	"flag"
	"log"
	"testing"

	"pgregory.net/rapid"

	"github.com/resilienthttp/resilienthttp"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil { // the command line is parsed later, and wins
			log.Fatal(err)
		}
	}
	m.Run()
}

// checkEachMode checks a property without load control, and then with all of it.
func checkEachMode(t *testing.T, property func(t *rapid.T, mode resilienthttp.Option)) {
	t.Run("defaults", rapid.MakeCheck(func(t *rapid.T) { property(t, nil) }))
	t.Run("load control", rapid.MakeCheck(func(t *rapid.T) {
		property(t, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Hedge.Enabled, p.Bulkhead.Adaptive, p.Limiter.FollowServer = true, true, true
		}))
	}))
}

// checkEachModeInMemory also checks it with balancing. The endpoints do not exist,
// so the property's base transport must be a stub.
func checkEachModeInMemory(t *testing.T, property func(t *rapid.T, mode resilienthttp.Option)) {
	checkEachMode(t, property)
	t.Run("balanced", rapid.MakeCheck(func(t *rapid.T) {
		hedge := rarely(t, "hedge")
		property(t, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Hedge.Enabled = hedge
			p.Balance.Endpoints, p.Balance.Backup = []string{"https://127.0.0.2", "https://127.0.0.3"}, []string{"https://127.0.0.4"}
		}))
	}))
}

// oneOf draws one of values. Failing cases shrink towards the first.
func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// rarely draws true about one time in five.
func rarely(t *rapid.T, label string) bool {
	return oneOf(t, label, false, false, false, false, true)
}
