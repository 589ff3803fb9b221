package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

// roleVariable makes this program the upstream or a replica. Those take their
// orders on standard input and report on standard output, in JSON.
const roleVariable = "FLEET_ROLE"

func act(ctx context.Context, role string) error {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	if role == "upstream" {
		return upstream(in, out)
	}
	return replica(ctx, in, out)
}

// arrival is a request as the upstream saw it.
type arrival struct {
	At      time.Time
	Replica int
}

// upstream reports its URL, serves until it is told to stop, and reports its arrivals.
func upstream(in *json.Decoder, out *json.Encoder) error {
	var mu sync.Mutex
	var arrivals []arrival
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		replica, _ := strconv.Atoi(req.URL.RawQuery)
		mu.Lock()
		defer mu.Unlock()
		arrivals = append(arrivals, arrival{time.Now(), replica})
	}))
	err := errors.Join(out.Encode(server.URL), in.Decode(new(any)))
	server.Close()
	return errors.Join(err, out.Encode(arrivals))
}

// orders is what one replica is to do.
type orders struct {
	plan
	Replica  int
	Upstream string
}

// tally is how a replica's calls went.
type tally struct {
	Failed   int // neither answered nor refused
	Bypassed int // decided without Redis
}

// replica reports that it is ready, makes its calls from the time that it is then told, and reports its tally.
func replica(ctx context.Context, in *json.Decoder, out *json.Encoder) error {
	var o orders
	if err := in.Decode(&o); err != nil {
		return err
	}
	var fleet limiter.Fleet
	if o.Redis != "" {
		store, err := redislimit.Open(ctx, o.Redis)
		if err != nil {
			return err
		}
		defer store.Close() //nolint:errcheck // the process is ending
		fleet = limiter.Fleet{Store: store, LocalShare: 1 / float64(len(o.Offered))}
	}

	var mu sync.Mutex
	var t tally
	client := resilienthttp.NewClient(
		resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Limiter.Rate, p.Limiter.Burst, p.Limiter.MaxWait = o.Limit, o.Burst, o.MaxWait
			p.Limiter.Fleet = fleet
			p.Fallback.Disabled = true // a stale answer would hide a refusal
		}),
		resilienthttp.WithObserver(transport.ObserverFunc(func(e transport.Event) {
			mu.Lock()
			defer mu.Unlock()
			t.count(e)
		})),
	)

	var start time.Time
	if err := errors.Join(out.Encode("ready"), in.Decode(&start)); err != nil {
		return err
	}
	var calls sync.WaitGroup
	gap := time.Duration(float64(time.Second) / o.Offered[o.Replica])
	for at := time.Duration(0); at < o.Length && ctx.Err() == nil; at += gap {
		time.Sleep(time.Until(start.Add(at)))
		calls.Go(func() {
			if resp, err := client.Get(o.Upstream + "?" + strconv.Itoa(o.Replica)); err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		})
	}
	calls.Wait()
	return out.Encode(t)
}

func (t *tally) count(e transport.Event) {
	switch {
	case e.Kind == transport.KindFleetBypassed:
		t.Bypassed++
	case e.Kind == transport.KindCall && e.Status != http.StatusOK && e.Outcome != transport.OutcomeRefused:
		t.Failed++
	}
}
