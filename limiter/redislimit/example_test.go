package redislimit_test

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
)

func Example() {
	store, err := redislimit.Open(context.Background(), os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	http.DefaultClient = resilienthttp.NewClient(
		resilienthttp.WithHost("api.example.com", func(p *resilienthttp.Policy) {
			p.Limiter.Rate = 100 // for all replicas together
			p.Limiter.Fleet.Store = store
		}),
	)
}
