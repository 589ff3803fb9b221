package fallback_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback"
)

func ExampleNew() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `["boots"]`)
	}))
	client := &http.Client{Transport: fallback.New(nil, func(c *fallback.Config) {
		c.MaxStale = time.Minute
		c.Respond = fallback.Fixed("application/json", "[]")
	})}
	show := func(path string) {
		if resp, err := client.Get(server.URL + path); err == nil {
			defer resp.Body.Close()
			content, _ := io.ReadAll(resp.Body)
			fmt.Println(string(content), "stale:", fallback.IsStale(resp))
		}
	}

	show("/offers")
	server.Close()
	show("/offers")
	show("/never-seen")
	// Output:
	// ["boots"] stale: false
	// ["boots"] stale: true
	// [] stale: false
}
