package policyfile_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	const path = "testdata/v1.yaml"

	inCode := resilienthttp.WithOptions(
		resilienthttp.WithHost("api.example.com", func(p *resilienthttp.Policy) {
			p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
		}),
		resilienthttp.WithRoute("api.example.com", "POST /export/{id}", func(p *resilienthttp.Policy) {
			p.Timeout.Total, p.Bulkhead.MaxConcurrent = 2*time.Minute, 4
		}),
	)
	file, err := policyfile.Load(path)
	if err != nil {
		log.Panic(err)
	}
	rt := resilienthttp.New(nil, inCode, file)
	go policyfile.Watch(ctx, rt, path) //nolint:errcheck // it says only why ctx ended

	fmt.Println(rt.Policies()["pay.example.com POST /export/{id}"].Timeout.Total)
	// Output: 1m0s
}
