package sim

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

func faults() []Scenario {
	return []Scenario{{
		Name: "flaky", About: "20% of attempts get 503, from the start", play: flaky,
		Figures: []Figure{{"answered", Percent, 99, 0}, {"p99", Millis, 180, 0}},
	}, {
		Name: "blip", About: "503 for 300 ms", play: blip, runs: 5, Lossless: true,
		Figures: []Figure{{"calls lost", Count, 8, 0}},
	}, {
		Name: "outage", About: "503 for 7 to 23 s", play: outage, runs: 5,
		Figures: []Figure{{"requests per call", Ratio, 0.25, 0}, {"refusing after it ends", Seconds, 1.2, 0}},
	}, {
		Name: "hang", About: "no answers for 30 s; 2 s deadlines", play: hang,
		Figures: []Figure{{"mean wait", Millis, 220, 0}},
	}, {
		Name: "overload", About: "20 workers slow from 20 to 100 ms under 400 calls a second; 1 s deadlines", play: overload,
		Figures: []Figure{{"capacity answered", Percent, 95, 0}, {"p99 of answers", Millis, 0, 340}},
	}, {
		Name: "quota", About: "32 workers make 2,000 calls, and the host admits 50 a second; 30 s deadlines", play: overQuota, runs: 5, Lossless: true,
		Figures: []Figure{{"answered", Percent, 88, 100}, {"429s provoked", Count, 0, 40}, {"time", Seconds, 0, 44}},
	}, {
		Name: "stale", About: "an outage over 100 known URLs", play: stale,
		Figures: []Figure{{"answered", Percent, 100, 0}},
	}, {
		Name: "neighbour", About: "half the calls go to another host, which hangs; 2 s deadlines", play: neighbour,
		Figures: []Figure{{"healthy host answered", Percent, 100, 0}},
	}, {
		Name: "tail", About: "2% of answers take 1 s", play: tail,
		Figures: []Figure{{"p99", Millis, 0, 80}, {"requests per call", Ratio, 0, 1.05}, {"answered", Percent, 0, 0}},
	}}
}

func flaky(w *world) []float64 {
	w.host = func(r *request) reply { return r.failIf(r.chance(0.2), http.StatusServiceUnavailable) }
	w.poisson(200, 60*second, w.get(item, patience))
	return []float64{w.calls.percentAnswered(), w.calls.answered().p99()}
}

func blip(w *world) []float64 {
	w.host = down(onset, onset+300*ms)
	w.poisson(200, onset+3*second, w.get(item, patience))
	return []float64{w.calls.lost().count()}
}

// outage varies its length by run, so that no fixed cooldown is in step with it.
func outage(w *world) []float64 {
	end := onset + time.Duration(7+w.run%5*4)*second
	w.host = down(onset, end)
	w.poisson(200, end+7*second, w.get(item, patience))

	lastLost := end
	for _, call := range w.calls.lost() {
		lastLost = max(lastLost, call.start)
	}
	load := w.requests.started(onset, end).count() / w.calls.started(onset, end).count()
	return []float64{load, (lastLost - end).Seconds()}
}

// Timeline plays an outage in the Standard setting, and returns the calls
// answered and the requests that reached the host in each second until the end.
func Timeline(t *testing.T, c Contender, from, to, end time.Duration) (answered, sent []float64) {
	simulate(t, c, Standard(), 0, func(w *world) {
		w.host = down(from, to)
		w.poisson(200, end, w.get(item, patience))
		for at := time.Duration(0); at < end; at += second {
			answered = append(answered, w.calls.ended(at, at+second).answered().count())
			sent = append(sent, w.requests.started(at, at+second).count())
		}
	})
	return answered, sent
}

func hang(w *world) []float64 {
	const end = onset + 30*second
	w.host = func(r *request) reply { return r.hangIf(r.at >= onset) }
	w.poisson(200, end, w.get(item, 2*second))
	return []float64{mean(w.calls.started(onset, end).waits())}
}

// overload offers twice what the slowed host can serve, and measures from 5 s in.
func overload(w *world) []float64 {
	const job = 100 * ms
	from, end := onset+w.slow(5*second), onset+w.slow(30*second) // long enough for the queue to settle
	workers := w.many(20 * w.Slowness)
	capacity := float64(workers) / w.slow(job).Seconds()
	w.host = pool(workers, job)
	w.poisson(2*capacity/w.Load, end, w.get(item, w.slow(second)))

	answered := w.calls.ended(from, end).answered()
	return []float64{100 * answered.count() / (capacity * (end - from).Seconds()), answered.p99()}
}

func overQuota(w *world) []float64 {
	limit := w.many(50)
	w.host = quota(limit)
	workList(w.many(32), 40*limit, w.get(item, 30*second))
	return []float64{w.calls.percentAnswered(), w.requests.with(http.StatusTooManyRequests).count(), w.now().Seconds()}
}

func stale(w *world) []float64 {
	const end = onset + 10*second
	known := w.get(func(i int) string { return item(i % 100) }, patience)
	w.host = down(onset, forever)
	workList(10, 100, known)
	w.poisson(200, end, known)
	return []float64{w.calls.started(onset, end).percentAnswered()}
}

func neighbour(w *world) []float64 {
	const end = onset + 30*second
	hosts := [2]string{api, "http://hung.test"}
	w.host = func(r *request) reply { return r.hangIf(r.at >= onset && !strings.HasPrefix(r.url, api)) }
	w.poisson(200, end, w.get(func(i int) string { return hosts[i%2] + "/items/" + strconv.Itoa(i) }, 2*second))
	return []float64{w.calls.started(onset, end).under(api).percentAnswered()}
}

func tail(w *world) []float64 {
	const end = onset + 30*second
	w.host = func(r *request) reply {
		if r.at >= onset && r.chance(0.02) {
			return r.answer(http.StatusOK, second)
		}
		return r.ok()
	}
	w.poisson(200, end, w.get(item, w.slow(patience)))
	calls := w.calls.started(onset, end)
	return []float64{calls.answered().p99(), w.requests.started(onset, end).count() / calls.count(), calls.percentAnswered()}
}
