// Package drill tests a client's policies before an outage does. From a Go test,
// with the options of the real client, it takes each named host and route through
// a blip, an outage, a hang and recovery:
//
//	func TestDrill(t *testing.T) { drill.Run(t, clientOptions()...) }
//
// A drill runs in virtual time against hosts in memory, and never touches the
// network. Of the functions in the options it runs only the policy edits and
// Classify. Observers hear of no call, a Responder is replaced by a stand-in,
// a rate limit that a fleet shares is kept locally, and endpoints count as one host.
package drill

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilienthttp/resilienthttp"
)

// Run drills each pattern given to WithHost or WithRoute, or the default policy if
// there is none. It fails t for each result that is a [Fail], and logs the others.
//
// It must not be called from inside a synctest bubble.
func Run(t *testing.T, opts ...resilienthttp.Option) Results {
	t.Helper()
	results := Measure(t, opts...)
	for _, r := range results {
		if r.Status == Fail {
			t.Error(r)
		} else {
			t.Log(r)
		}
	}
	return results
}

// Measure is [Run] for a test that judges the results itself. It fails t only if
// the options are not valid.
func Measure(t *testing.T, opts ...resilienthttp.Option) (results Results) {
	t.Helper()
	if err := resilienthttp.Validate(opts...); err != nil {
		t.Fatal(err)
	}
	policies, now := isolatedPolicies(opts), time.Now()
	patterns := slices.Sorted(maps.Keys(policies))
	if len(patterns) > 1 {
		patterns = patterns[1:] // the default's is empty, and sorts first
	}
	for _, pattern := range patterns {
		config := settings(policies[pattern])
		for _, scene := range []func(*stage) Results{blip, bounded, outage, hang, gaps} {
			synctest.Test(t, func(t *testing.T) {
				for _, r := range scene(newStage(t, policies, pattern)) {
					r.Time, r.Target, r.Dependency, r.Config = now, t.Name(), cmp.Or(pattern, "(default)"), config[r.Pattern]
					results = append(results, r)
				}
			})
		}
	}
	return results
}
