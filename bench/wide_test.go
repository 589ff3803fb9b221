package bench

import (
	"fmt"
	"slices"
	"testing"
)

// large is the size from which a transfer must run within 5% of the bare transport.
const large = 100 * mib

var wideCases = []struct {
	name string
	workload
}{
	{"get-0B", workload{}},
	{"get-1KiB", healthy},
	{"get-1KiB-by-64B", workload{download: kib, piece: 64}},
	{"get-64KiB", workload{download: 64 * kib}},
	{"get-64KiB-by-512B", workload{download: 64 * kib, piece: 512}},
	{"post-100B", workload{upload: 100, download: kib}},
	{"post-64KiB", workload{upload: 64 * kib, download: kib}},
	{"40-headers", workload{download: kib, headers: 40}},
	{"distinct-urls", workload{download: kib, distinct: true, warmup: 70_000}}, // enough to fill the cache
	{"10000-hosts", manyHosts},
	{"64-callers", crowd},
	{"http1-get-1KiB", loopback},
	{"http1-get-1MiB", workload{wire: http1, download: mib}},
	{"http1-get-100MiB", workload{wire: http1, download: large}},
	{"http1-get-100MiB-by-512B", workload{wire: http1, download: large, piece: 512}},
	{"http1-post-1MiB", workload{wire: http1, upload: mib}},
	{"http1-post-100MiB", workload{wire: http1, upload: large}},
	{"http2-get-1KiB", workload{wire: http2, download: kib, callers: 32}},
	{"http2-get-100MiB", workload{wire: http2, download: large}},
	{"http2-post-100MiB", workload{wire: http2, upload: large}},
}

var wideContenders = slices.Concat([]contender{{"bare", plain.wrap}, {"failsafe", failsafe}}, layers, []contender{{"stack", ours(maxStale)}})

// wideTable gives the time added to the bare base in memory, and the speed as a
// share of the bare transport's on loopback.
func wideTable(t *testing.T, tab *table) {
	tab.head = slices.Concat([]string{"Case"}, names(wideContenders), []string{"Allocations added by the stack", "Within 5%"})
	for _, c := range wideCases {
		t.Run(c.name, func(t *testing.T) {
			var runners []runner
			rig := c.rig(t)
			for _, contender := range wideContenders {
				runners = append(runners, rig.start(t, contender.wrap))
			}
			timings := interleave(15, runners...)
			bare, stack := timings[0], timings[len(timings)-1]

			row := []string{"`" + c.name + "`", bare.String()}
			for _, timing := range timings[1:] {
				if c.wire == memory {
					row = append(row, timing.above(bare).String())
				} else {
					row = append(row, fmt.Sprintf("%.0f%%", 100*bare.over(timing)))
				}
			}
			allocs, result := fmt.Sprint(stack.above(bare).wholeAllocs()), ""
			if c.upload+c.download >= large {
				allocs, result = "", verdict(bare.over(stack) >= 0.95) // net/http's own vary by more than we add
			}
			tab.add(append(row, allocs, result)...)
		})
	}
}

func BenchmarkWide(b *testing.B) {
	for _, c := range wideCases {
		for _, contender := range wideContenders {
			b.Run(c.name+"/"+contender.name, func(b *testing.B) { benchmark(b, c.rig(b).start(b, contender.wrap)) })
		}
	}
}

// A runner fails its test if a call ends unlike its workload.
func TestSmallCasesRunForEveryContender(t *testing.T) {
	for _, c := range wideCases {
		if c.upload+c.download < large && c.warmup+c.hosts == 0 {
			for _, contender := range wideContenders {
				t.Run(c.name+"/"+contender.name, func(t *testing.T) { c.rig(t).start(t, contender.wrap)(2) })
			}
		}
	}
}
