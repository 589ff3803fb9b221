package balance_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/resilienthttp/resilienthttp"
)

func Example() {
	answering := func(status int) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
	}
	first, second, standby := answering(http.StatusServiceUnavailable), answering(http.StatusOK), answering(http.StatusOK)
	defer first.Close()
	defer second.Close()
	defer standby.Close()

	client := resilienthttp.NewClient(
		resilienthttp.WithHost("catalog", func(p *resilienthttp.Policy) {
			p.Balance.Endpoints = []string{first.URL, second.URL}
			p.Balance.Backup = []string{standby.URL}
		}),
		resilienthttp.WithHost("api.example.com", func(p *resilienthttp.Policy) {
			p.Balance.Spread = true // over the addresses of this name
		}),
	)

	resp, err := client.Get("http://catalog/items")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, resp.Request.URL)
	// Output: 200 OK http://catalog/items
}
