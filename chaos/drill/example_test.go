package drill_test

import (
	"fmt"
	"testing"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos/drill"
)

// A drill needs a *testing.T, so it stands in a test: func TestDrill(t *testing.T).
func ExampleRun() {
	_ = func(t *testing.T) {
		results := drill.Run(t, resilienthttp.WithHost("search.example.com", func(p *resilienthttp.Policy) { p.Limiter.Rate = 100 }))

		for _, gap := range results.With(drill.Gap) {
			t.Error(gap) // to allow no gaps either
		}
		if err := results.AppendTSV("drills.tsv"); err != nil {
			t.Error(err)
		}
	}
}

func ExampleResults_With() {
	results := drill.Results{
		{Status: drill.Pass, Dependency: "pay.example.com", Check: "calls time out", Detail: "after at most 30s"},
		{Status: drill.Gap, Dependency: "pay.example.com", Check: "no fallback", Detail: "every failure reaches the caller"},
	}
	for _, gap := range results.With(drill.Gap) {
		fmt.Println(gap)
	}
	// Output: GAP pay.example.com: no fallback (every failure reaches the caller)
}
