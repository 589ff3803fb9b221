package breaker_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilienthttp/resilienthttp/breaker"
)

func ExampleNew() {
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer down.Close()

	rt := breaker.New(nil, func(c *breaker.Config) { c.Failures, c.Cooldown = 2, time.Minute })
	for range 3 {
		resp, err := (&http.Client{Transport: rt}).Get(down.URL)
		if err == nil {
			resp.Body.Close()
		}
		state, _ := rt.State()
		fmt.Println(state, "refused:", errors.Is(err, breaker.ErrOpen))
	}
	// Output:
	// closed refused: false
	// open refused: false
	// open refused: true
}
