// Command fleet shows one rate limit holding across processes. It starts Redis,
// an upstream and four replicas, and prints what the upstream saw each second,
// with and without sharing. It needs redis-server on PATH.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if role := os.Getenv(roleVariable); role != "" {
		err = act(ctx, role)
	} else {
		err = show(ctx)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func show(ctx context.Context) error {
	redisURL, stop, err := startRedis(ctx)
	if err != nil {
		return err
	}
	defer stop()

	p := plan{Limit: 100, Burst: 10, Offered: []float64{100, 100, 100, 100}, Length: 4 * time.Second, MaxWait: 250 * time.Millisecond}
	fmt.Println("The limit is 100 a second with a burst of 10, and 4 replicas each make 100 calls a second.")
	for _, run := range []struct{ title, redis string }{
		{"Each replica with a limit of its own", ""},
		{"One limit, shared in Redis", redisURL},
	} {
		fmt.Printf("\n%s:\nsecond  upstream saw  from each replica\n", run.title)
		p.Redis = run.redis
		r, err := p.play(ctx)
		if err != nil {
			return err
		}
		for from := time.Duration(0); from < p.Length; from += time.Second {
			total, each := r.seen(from, from+time.Second)
			fmt.Printf("%6.0f  %12d  %v\n", from.Seconds()+1, total, each)
		}
	}
	return nil
}
