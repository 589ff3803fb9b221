package limiter

import (
	"slices"
	"time"
)

// windowParts bounds a sliding window's memory, and sets its error.
const windowParts = 60

// slidingWindow counts requests in groups, each within one part of the span. A
// group is forgotten when its latest request leaves the span, so the count can
// be too high for a moment but never too low.
type slidingWindow struct {
	Window
	groups []group // oldest first
	used   int
}

type group struct {
	first, last time.Time
	count       int
}

func (w *slidingWindow) wait(now time.Time, nth int) time.Duration {
	w.forget(now)
	spans, place := (nth-1)/w.Count, (nth-1)%w.Count+1
	var wait time.Duration
	for i, free := 0, w.Count-w.used; free < place; i++ {
		free += w.groups[i].count
		wait = w.Per - now.Sub(w.groups[i].last)
	}
	return clamp(float64(wait) + float64(spans)*float64(w.Per))
}

func (w *slidingWindow) take(now time.Time) bool {
	if n := len(w.groups); n == 0 || now.Sub(w.groups[n-1].first) > w.Per/windowParts {
		w.groups = append(w.groups, group{first: now})
	}
	latest := &w.groups[len(w.groups)-1]
	latest.last = now
	latest.count++
	w.used++
	return true
}

func (w *slidingWindow) forget(now time.Time) {
	gone := 0
	for ; gone < len(w.groups) && now.Sub(w.groups[gone].last) >= w.Per; gone++ {
		w.used -= w.groups[gone].count
	}
	w.groups = slices.Delete(w.groups, 0, gone)
}
