package systems

import (
	"net/http"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
)

// A Client is one of the clients that are compared. Wrap is called once for each process of a system.
type Client struct {
	Name string
	Wrap sim.Contender
}

var (
	plain = Client{"net/http", sim.Plain}
	ours  = Client{"resilienthttp", with()}
)

func with(opts ...resilienthttp.Option) sim.Contender {
	return func(base http.RoundTripper) http.RoundTripper { return resilienthttp.New(base, opts...) }
}

// A Draw says which worlds to play.
type Draw struct {
	First uint64         // the first seed
	Count int            // of each kind
	Kinds *regexp.Regexp // selects kinds by name; nil is all
}

// A Run is what some clients made of the same worlds.
type Run struct {
	// Clients begins with net/http, and ends with resilienthttp under its defaults.
	Clients []Client
	Kinds   []Results

	first uint64
}

// Play plays each world with net/http, the other clients and resilienthttp.
func Play(t *testing.T, d Draw, others ...Client) *Run {
	run := &Run{Clients: slices.Concat([]Client{plain}, others, []Client{ours}), first: d.First}
	for _, k := range kinds {
		if d.Kinds != nil && !d.Kinds.MatchString(k.name) {
			continue
		}
		own := Results{Name: k.name, hidden: k.hidden}
		for i := range d.Count {
			m := match{k.draw(d.First + uint64(i)), map[string]outcome{}}
			for _, c := range run.Clients {
				m.outcomes[c.Name] = play(t, m.world, c.Wrap)
			}
			own.matches = append(own.matches, m)
		}
		run.Kinds = append(run.Kinds, own)
	}
	if run.all().Worlds() == 0 {
		t.Fatalf("no world to play: %d of each kind that matches %v", d.Count, d.Kinds)
	}
	return run
}

func play(t *testing.T, w world, wrap sim.Contender) (o outcome) {
	synctest.Test(t, func(*testing.T) {
		s := newStage(w, wrap)
		w.play(s)
		time.Sleep(1000 * time.Hour) // let abandoned work end
		o = s.outcome()
	})
	return o
}

// match is one world, and its outcome under each client's name.
type match struct {
	world
	outcomes map[string]outcome
}

// harm returns how many points fewer users c served than net/http did.
func (m match) harm(c Client) float64 {
	return m.outcomes[plain.Name].served() - m.outcomes[c.Name].served()
}

// Results holds the outcomes of some worlds, usually those of one kind.
type Results struct {
	Name string

	hidden  string
	matches []match
}

// Worlds returns the number of worlds.
func (r Results) Worlds() int { return len(r.matches) }

func (r *Run) all() Results { return merge(r.Kinds) }

// Judged returns the worlds that count toward the verdict.
func (r *Run) Judged() Results { return merge(r.judgedKinds()) }

func (r *Run) judgedKinds() []Results {
	return slices.DeleteFunc(slices.Clone(r.Kinds), func(k Results) bool { return k.Name == Unjudged })
}

func merge(parts []Results) Results {
	all := Results{Name: "all"}
	for _, part := range parts {
		all.matches = append(all.matches, part.matches...)
	}
	return all
}
