package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
)

// plan is one run of a fleet.
type plan struct {
	Redis   string // its URL, or empty for no sharing
	Limit   float64
	Burst   int
	MaxWait time.Duration
	Offered []float64 // calls a second, for each replica
	Length  time.Duration
}

// result is what came of a plan.
type result struct {
	start    time.Time
	arrivals []arrival
	tallies  []tally
}

// seen counts the requests that reached the upstream between two times, in all and by replica.
func (r *result) seen(from, to time.Duration) (total int, each []int) {
	each = make([]int, len(r.tallies))
	for _, a := range r.arrivals {
		if at := a.At.Sub(r.start); from <= at && at < to {
			total++
			each[a.Replica]++
		}
	}
	return total, each
}

// play runs the upstream and the replicas.
func (p plan) play(ctx context.Context) (*result, error) {
	ctx, cancel := context.WithCancel(ctx)
	c := &cast{ctx: ctx}
	defer func() {
		cancel()
		for _, a := range c.actors {
			_ = a.cmd.Wait() // it has reported, or has been killed
		}
	}()

	var url string
	upstream := c.start("upstream")
	c.hear(upstream, &url)
	for i := range p.Offered {
		replica := c.start("replica")
		c.tell(replica, orders{p, i, url})
		c.hear(replica, new(any))
	}
	if c.err != nil {
		return nil, c.err
	}

	r := &result{start: time.Now().Add(100 * time.Millisecond), tallies: make([]tally, len(p.Offered))}
	replicas := c.actors[1:]
	for _, replica := range replicas {
		c.tell(replica, r.start)
	}
	for i, replica := range replicas {
		c.hear(replica, &r.tallies[i])
	}
	c.tell(upstream, "stop")
	c.hear(upstream, &r.arrivals)
	return r, c.err
}

// cast is the processes of a run. After its first error it does nothing.
type cast struct {
	ctx    context.Context
	actors []*actor
	err    error
}

type actor struct {
	cmd *exec.Cmd
	in  *json.Encoder
	out *json.Decoder
}

func (c *cast) start(role string) *actor {
	self, err := os.Executable()
	cmd := exec.CommandContext(c.ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if c.err = errors.Join(c.err, err, inErr, outErr); c.err == nil {
		c.err = cmd.Start()
	}
	a := &actor{cmd, json.NewEncoder(in), json.NewDecoder(out)}
	c.actors = append(c.actors, a)
	return a
}

func (c *cast) tell(a *actor, v any) {
	if c.err == nil {
		c.err = a.in.Encode(v)
	}
}

func (c *cast) hear(a *actor, v any) {
	if c.err == nil {
		c.err = a.out.Decode(v)
	}
}

// startRedis runs a server on a free loopback port until stop is called.
func startRedis(ctx context.Context) (url string, stop func(), err error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	url = "redis://" + free.Addr().String()
	_, port, _ := net.SplitHostPort(free.Addr().String())
	if err := free.Close(); err != nil {
		return "", nil, err
	}
	server := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
	if err := server.Start(); err != nil {
		return "", nil, fmt.Errorf("%w; on Debian, run: apt-get install redis-server", err)
	}
	stop = func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}
	for range 50 {
		time.Sleep(100 * time.Millisecond)
		var store *redislimit.Store
		if store, err = redislimit.Open(ctx, url); err == nil {
			return url, stop, store.Close()
		}
	}
	stop()
	return "", nil, err
}
