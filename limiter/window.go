package limiter

import "time"

// Window allows Count requests in any span of length Per. It never allows more.
// It frees a request's place up to a sixtieth of Per late, so under constant
// demand it allows at least 60/61 of the stated rate.
type Window struct {
	Count int
	Per   time.Duration
}

// windowParts is about how many groups a sliding window keeps. More groups would
// be more exact, and take more memory.
const windowParts = 60

// slidingWindow counts requests in groups, each of which covers at most a
// sixtieth of Per. A group expires when its latest request is Per old, so
// the count can be too high for a moment but never too low.
//
// For example, with a Per of a minute, requests at 0 s and 0.9 s share a group,
// and both count until 60.9 s.
type slidingWindow struct {
	Window
	groups []group // oldest first
	used   int     // the sum of the groups' counts; it can be above Count, as when Count was lowered
}

type group struct {
	first, last time.Time // when the group's first and latest requests went
	count       int
}

// wait returns the time until the nth request from now fits. With a Count of 10,
// the 23rd request goes two whole spans after the 3rd.
func (w *slidingWindow) wait(now time.Time, nth int) time.Duration {
	spans, place := (nth-1)/w.Count, (nth-1)%w.Count+1
	var wait time.Duration
	for i, free := 0, w.Count-w.count(now); free < place; i++ {
		free += w.groups[i].count
		wait = w.Per - now.Sub(w.groups[i].last)
	}
	return clamp(float64(wait) + float64(spans)*float64(w.Per))
}

func (w *slidingWindow) take(now time.Time) {
	w.used = w.count(now) + 1
	if n := len(w.groups); n == 0 || now.Sub(w.groups[n-1].first) > w.Per/windowParts {
		w.groups = append(w.groups, group{first: now})
	}
	latest := &w.groups[len(w.groups)-1]
	latest.last = now
	latest.count++
}

// count drops the groups that have left the window, and returns the requests that are still in it.
func (w *slidingWindow) count(now time.Time) int {
	for len(w.groups) > 0 && now.Sub(w.groups[0].last) >= w.Per {
		w.used -= w.groups[0].count
		w.groups = w.groups[1:]
	}
	return w.used
}
