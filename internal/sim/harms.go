package sim

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	items = api + "/items/"
	jobs  = api + "/jobs/" // the endpoint that is broken or slow
)

func job(i int) string { return jobs + strconv.Itoa(i) }

// wordJob spells its id in letters.
func wordJob(i int) string {
	return jobs + strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, strconv.Itoa(i))
}

func harms() []Scenario {
	harm := func(name, about string, play func(*world) records) Scenario {
		return Scenario{
			Name: name, About: about, Kind: Harm, Figures: []Figure{{Name: "answered", Unit: Percent}},
			play: func(w *world) []float64 { return []float64{play(w).percentAnswered()} },
		}
	}
	loop := harm("tight-loop", "eight workers take 20,000 items through a 2 s outage", tightLoop)
	loop.Lossless = true
	return []Scenario{
		harm("endpoint", "one endpoint always answers 500 and takes 60% of the calls; the other calls", brokenEndpoint),
		harm("poll", "a loop polls a broken endpoint; rare calls to healthy ones", poll(job)),
		harm("busy", "a healthy host that takes 500 ms, at 400 calls a second", busy),
		harm("burst", "5,000 calls at once to a healthy host that takes 1 s; 30 s deadlines", burst),
		harm("slow-get", "an endpoint that takes 8 s, by GET, twice a second", slowEndpoint(http.MethodGet)),
		harm("slow-post", "the same by POST", slowEndpoint(http.MethodPost)),
		harm("batch", "5,000 items in sequence, with runs of 30 that always answer 500; the sound items", batch(970)),
		harm("bad-start", "the same, starting with such a run", batch(0)),
		harm("cold-blip", "a client starts during a 300 ms blip; its first 5 s", coldBlip),
		harm("slowing", "a host slows from 20 ms to 1 s over 20 s, and stays so", slowing),
		harm("mixed", "a healthy host where half the calls take 5 ms and half 2 s", mixed),
		harm("poll-words", "a loop polls a broken endpoint whose ids hold no digits; rare calls to healthy ones", poll(wordJob)),
		loop,
		harm("half-hung", "a host hangs on 60% of attempts at random; 2 s deadlines", halfHung),
	}
}

func brokenJobs(r *request) reply {
	return r.failIf(strings.HasPrefix(r.url, jobs), http.StatusInternalServerError)
}

// jobs returns a caller that fetches a job in the given share of its calls, and
// an item in the rest.
func (w *world) jobs(share float64, deadline time.Duration) caller {
	return w.get(func(i int) string {
		if w.dice(job(i)).Float64() < share {
			return job(i)
		}
		return item(i)
	}, deadline)
}

func brokenEndpoint(w *world) records {
	w.host = brokenJobs
	w.poisson(200, 30*second, w.jobs(0.6, patience))
	return w.calls.under(items)
}

func poll(url func(int) string) func(*world) records {
	return func(w *world) records {
		const end = 120 * second
		w.host = brokenJobs
		var loop sync.WaitGroup
		loop.Go(func() {
			for i := 0; w.now() < end; i++ {
				w.call(http.MethodGet, url(i), patience)
				time.Sleep(scale(50*ms, 1/w.Load))
			}
		})
		w.poisson(1, end, w.get(item, patience))
		loop.Wait()
		return w.calls.under(items)
	}
}

func busy(w *world) records {
	w.host = func(r *request) reply { return r.answer(http.StatusOK, 500*ms) }
	w.poisson(400, 20*second, w.get(item, w.slow(patience)))
	return w.calls
}

func burst(w *world) records {
	w.host = func(r *request) reply { return r.answer(http.StatusOK, second) }
	workList(w.many(5000), w.many(5000), w.get(item, w.slow(30*second)))
	return w.calls
}

func slowEndpoint(method string) func(*world) records {
	return func(w *world) records {
		w.host = func(*request) reply { return reply{http.StatusOK, w.slow(8 * second), http.Header{}} }
		w.poisson(2, 60*second, func(i int) { w.call(method, job(i), w.slow(patience)) })
		return w.calls
	}
}

// batch has a bad run in every thousand items, at the given offset. Sound and
// bad items share one route, so only the answers tell them apart.
func batch(offset int) func(*world) records {
	return func(w *world) records {
		bad := func(url string) bool {
			i, _ := strconv.Atoi(strings.TrimPrefix(url, items))
			return offset <= i%1000 && i%1000 < offset+30
		}
		w.host = func(r *request) reply { return r.failIf(bad(r.url), http.StatusInternalServerError) }
		workList(1, 5000, w.get(item, patience))
		return w.calls.where(func(r record) bool { return !bad(r.url) })
	}
}

func coldBlip(w *world) records {
	w.host = down(0, 300*ms)
	w.poisson(200, 5*second, w.get(item, patience))
	return w.calls
}

func slowing(w *world) records {
	const ramp = 20 * second
	w.host = func(r *request) reply {
		progress := float64(min(max(r.at-onset, 0), ramp)) / float64(ramp)
		return r.answer(http.StatusOK, 20*ms+scale(980*ms, progress))
	}
	w.poisson(200, onset+ramp+25*second, w.get(item, w.slow(patience)))
	return w.calls.started(onset, forever)
}

func mixed(w *world) records {
	w.host = func(r *request) reply {
		if strings.HasPrefix(r.url, jobs) {
			return r.answer(http.StatusOK, 2*second)
		}
		return r.answer(http.StatusOK, 5*ms)
	}
	w.poisson(200, 40*second, w.jobs(0.5, w.slow(patience)))
	return w.calls
}

func tightLoop(w *world) records {
	w.host = down(onset, onset+2*second)
	workers := w.many(8)
	workList(workers, 2500*workers, w.get(item, patience))
	return w.calls
}

func halfHung(w *world) records {
	w.host = func(r *request) reply { return r.hangIf(r.at >= onset && r.chance(0.6)) }
	w.poisson(200, onset+30*second, w.get(item, 2*second))
	return w.calls.started(onset, forever)
}
