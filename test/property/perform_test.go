package property_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

var (
	firstScene = flag.Uint64("scenes.first", 1, "the seed of the first scene")
	sceneCount = flag.Uint64("scenes", 90, "how many scenes the numbered promises are checked on; -short takes a quarter")
)

// scenes returns how many scenes to play.
func scenes() uint64 { return short.Or(*sceneCount, *sceneCount/4) }

// repertory is a series of scenes. They are played once, however many promises are checked on them.
type repertory struct {
	name   string
	draw   func(seed uint64) scene
	oneIn  uint64 // it has this fraction of the usual number of scenes
	played []*stage
}

var (
	byDefault    = &repertory{name: "defaults", draw: drawScene, oneIn: 1}
	withPatience = &repertory{name: "patience", draw: drawPatientScene, oneIn: 1}
)

// check gives each scene to judge. Between them, the scenes must have met each of the situations,
// unless -short leaves too few for that.
func (r *repertory) check(t *testing.T, judge func(*stage, *verdict), situations ...string) {
	t.Run(r.name, func(t *testing.T) {
		met := map[string]int{}
		for i := range scenes() / r.oneIn {
			if i == uint64(len(r.played)) {
				synctest.Test(t, func(*testing.T) { r.played = append(r.played, perform(r.draw(*firstScene+i))) })
			}
			v := verdict{met: met}
			if judge(r.played[i], &v); len(v.breaches) > 0 {
				t.Errorf("scene %d has %d breaches, the first being: %s", *firstScene+i, len(v.breaches), v.breaches[0])
				t.Logf("%+v", r.played[i].scene)
			}
		}
		for _, situation := range situations {
			if met[situation] == 0 && !testing.Short() {
				t.Errorf("no scene had %s", situation)
			}
		}
		t.Log(met)
	})
}

// verdict is what a judge has found in a scene.
type verdict struct {
	met      map[string]int
	breaches []string
}

func (v *verdict) saw(situation string, did bool) {
	if did {
		v.met[situation]++
	}
}

func (v *verdict) require(kept bool, format string, args ...any) {
	if !kept {
		v.breaches = append(v.breaches, fmt.Sprintf(format, args...))
	}
}

func (c *story) String() string {
	text := fmt.Sprintf("call %d %+v, from %v to %v, with error %v", c.id, c.endpoint, c.start, c.end, c.err)
	for _, v := range c.visits {
		text += fmt.Sprintf("\n\tsent at %v, status %d at %v, over at %v; arrived: %t, Retry-After: %v", v.sent, v.status, v.answered, v.over, v.arrived, v.asked)
	}
	return text
}

// notice is an event that tells of the breaker's state or of a full bulkhead.
type notice struct {
	at time.Duration
	transport.Event
}

func (s *stage) Observe(e transport.Event) {
	if e.Kind == transport.KindBreaker || e.Reason == transport.ReasonBulkheadFull {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notices = append(s.notices, notice{s.now(), e})
	}
}

// perform plays a scene to its end.
func perform(sc scene) *stage {
	s := &stage{scene: sc, began: time.Now()}
	rt := resilienthttp.New(s, resilienthttp.WithObserver(s), withPatienceOf(sc.patience))
	var wg sync.WaitGroup
	for i, c := range sc.callers {
		d := newDice(sc.seed, uint64(2+i))
		queue := make(chan endpoint, c.calls)
		for range c.calls {
			queue <- pick(d, sc.endpoints...)
		}
		close(queue)
		if c.manner != "workers" {
			c.workers = c.calls
		}
		for range c.workers {
			if c.manner == "open loop" {
				c.begins = time.Duration(d.Int64N(int64(sc.span)))
			}
			begins := c.begins
			wg.Go(func() {
				time.Sleep(begins)
				for e := range queue {
					if s.call(rt, e, c.deadline); c.manner != "workers" {
						return
					}
					time.Sleep(c.pause)
				}
			})
		}
	}
	wg.Wait()
	return s
}

func withPatienceOf(d time.Duration) resilienthttp.Option {
	return resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Patience = d })
}

func (s *stage) call(rt *resilienthttp.Transport, e endpoint, deadline time.Duration) {
	s.mu.Lock()
	c := &story{endpoint: e, id: len(s.stories), start: s.now()}
	s.stories = append(s.stories, c)
	s.mu.Unlock()

	ctx := context.WithValue(context.Background(), storyKey{}, c)
	if deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline)
		defer cancel()
	}
	number := strconv.Itoa(c.id)
	word := strings.Map(func(digit rune) rune { return digit - '0' + 'k' }, number)
	url := "https://api.test" + strings.ReplaceAll(strings.ReplaceAll(e.url, "{n}", number), "{word}", word)
	var content string
	if e.body != "" {
		content = upload
	}
	req := stub.Request(ctx, e.method, url, content)
	for _, name := range []string{e.key, e.condition} {
		if name != "" {
			req.Header.Set(name, number)
		}
	}
	if e.body == "one-shot" {
		req.GetBody = nil
	}
	resp, err := rt.RoundTrip(req)
	if c.end, c.err = s.now(), err; err == nil {
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
	}
}
