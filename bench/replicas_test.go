package bench

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	fake "github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A replicaSetting is how one table plays the replica cases.
type replicaSetting struct {
	sim.ReplicaRun
	http2      bool // with TLS
	unbalanced bool // clients that do not balance are measured too
	together   bool // the load is light enough for all rows to run at once
}

// An entrant returns a client, and the URL by which it reaches the replicas.
type entrant struct {
	name  string
	start func(t *testing.T, set *replicas.Set, c replicaCase, http2 bool) (http.RoundTripper, string)
}

func direct(wrap func(*http.Transport) http.RoundTripper) func(*testing.T, *replicas.Set, replicaCase, bool) (http.RoundTripper, string) {
	return func(t *testing.T, set *replicas.Set, c replicaCase, _ bool) (http.RoundTripper, string) {
		if c.gateway {
			return behindGateway(t, wrap(set.Transport()), set.URL)
		}
		return wrap(set.Transport()), set.URL
	}
}

func overBase(spread bool, attempt time.Duration) func(*http.Transport) http.RoundTripper {
	return func(plain *http.Transport) http.RoundTripper {
		return ours(func(p *resilienthttp.Policy) { p.Balance.Spread, p.Timeout.Attempt = spread, attempt })(transport.NewBase(plain, 512))
	}
}

// entrants ends with the two proxies, our balancer, and that with the proxies' read timeout.
var entrants = []entrant{
	{"net/http", direct(func(plain *http.Transport) http.RoundTripper { return plain })},
	{"ours, no `Balance`", direct(overBase(false, 0))},
	{"nginx", behindNginx},
	{"HAProxy", behindHAProxy},
	{"ours, `Spread`", direct(overBase(true, 0))},
	{"and `Timeout.Attempt`", direct(overBase(true, sim.ReadTimeout))},
}

type replicaScore struct {
	answered float64
	p99      time.Duration
}

func replicasTable(s replicaSetting) func(*testing.T, *table) {
	return func(t *testing.T, tab *table) {
		field := entrants
		if !s.unbalanced {
			field = field[2:]
		}
		tab.head = []string{"Answered, and p99 in ms"}
		for _, e := range field {
			tab.head = append(tab.head, e.name)
		}
		tab.head = append(tab.head, "Target", "Result")

		cases := replicaCases()
		rows := make([][]string, len(cases))
		var running sync.WaitGroup
		for i, c := range cases {
			running.Go(func() { t.Run(c.Name, func(t *testing.T) { rows[i] = replicaRow(c, s.play(t, c, field)) }) })
			if !s.together {
				running.Wait()
			}
		}
		running.Wait()
		for _, row := range rows {
			if row != nil {
				tab.add(row...)
			}
		}
	}
}

func replicaRow(c replicaCase, scores []replicaScore) []string {
	row := []string{c.Name}
	for _, s := range scores {
		row = append(row, fmt.Sprintf("%s, %.1f", percentDown(s.answered), s.p99.Seconds()*1000))
	}
	last := scores[len(scores)-4:]
	nginx, haproxy, own, cut := last[0], last[1], last[2], last[3]
	target, met := fmt.Sprint(c.Answered, "%"), own.answered >= c.Answered
	if c.againstProxies {
		least := min(max(nginx.answered, haproxy.answered), 99.9)
		target, met = percentDown(least), own.answered >= least
	}
	if c.Quick {
		limit := min(nginx.p99, haproxy.p99) * 11 / 10
		target, met = fmt.Sprintf("%s, %.1f", target, limit.Seconds()*1000), met && own.p99 <= limit
	}
	if c.AnsweredIfCut > 0 {
		target, met = fmt.Sprintf("%s; %v%% with `Attempt`", target, c.AnsweredIfCut), met && cut.answered >= c.AnsweredIfCut
	}
	return append(row, target, verdict(met))
}

// percentDown rounds down, so that a loss never shows as 100%.
func percentDown(percent float64) string { return fmt.Sprint(math.Floor(100*percent)/100, "%") }

// play gives each entrant replicas of its own, and runs all at once, so that they meet the same noise.
func (s replicaSetting) play(t *testing.T, c replicaCase, field []entrant) []replicaScore {
	var began atomic.Pointer[time.Time]
	share := func() float64 {
		if start := began.Load(); start != nil {
			return s.FaultShare(time.Since(*start))
		}
		return -1
	}
	scores := make([]replicaScore, len(field))
	var plays []func()
	for i, e := range field {
		set := replicas.Start(t, s.Replicas, s.http2, s.handler(c, share))
		rt, url := e.start(t, set, c, s.http2)
		t.Cleanup((&http.Client{Transport: rt}).CloseIdleConnections)
		plays = append(plays, func() {
			if c.room > 0 {
				scores[i] = s.driveStreams(t, rt, url, s.Replicas*(c.room-1))
			} else {
				scores[i].answered, scores[i].p99 = s.Drive(rt, c.Method, url)
			}
		})
		for r := 0; c.Down != nil && r < s.Replicas; r++ {
			plays = append(plays, func() { s.restart(c, set, r, share) })
		}
	}
	began.Store(new(time.Now()))
	var playing sync.WaitGroup
	for _, play := range plays {
		playing.Go(play)
	}
	playing.Wait()
	return scores
}

// handler returns what one entrant's replicas do.
func (s replicaSetting) handler(c replicaCase, share func() float64) replicas.Handler {
	if c.room > 0 {
		return streaming(s.Replicas, c.room)
	}
	return func(i int, w http.ResponseWriter, r *http.Request) {
		takes, status := c.Answer(i, share())
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			status = http.StatusBadRequest
		}
		if r.URL.Path == healthPath && c.PassesChecks {
			w.WriteHeader(http.StatusOK)
		} else if fake.Sleep(r.Context(), takes) {
			w.WriteHeader(status)
		}
	}
}

// restart takes the i-th replica down and up as the case says.
func (s replicaSetting) restart(c replicaCase, set *replicas.Set, i int, share func() float64) {
	for down := false; share() < 1; time.Sleep(20 * time.Millisecond) {
		if now := share(); now < 0 || down == c.Down(i, s.Replicas, now) {
			continue
		}
		if down = !down; down {
			set.Down(i)
		} else {
			set.Up(i)
		}
	}
}
