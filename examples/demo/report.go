package main

import (
	"bufio"
	"fmt"
	"log"
	"net/http"
	"regexp"
	"time"
)

// report prints the demo.
type report struct{ *log.Logger }

const columns = "  %-10s %6v %6v %7v %8v %8v %12v   %v"

func (r report) intro(metricsURL, statusURL string) {
	r.Printf(`Two clients call one server, which is about to have a bad 20 seconds.
Each asks for %d pages in turn, %d times a second, and waits at most %v.

  plain       &http.Client{}
  resilient   resilienthttp.NewClient(), with nothing tuned

A fresh answer comes from the server. A stale one is that page's last good
answer, marked as such, which this server allows with stale-if-error. p50 and
p99 are how long callers waited. "Server got" counts requests, retries
included; an open breaker lets only a few through.

Status:  %s
Metrics: %s

`, pages, callsPerSecond, millis(longestWait), statusURL, metricsURL)
	r.Printf(columns, "client", "fresh", "stale", "failed", "p50", "p99", "server got", "breaker")
}

func (r report) phase(p phase) { r.Printf("\n%s: %s", p.name, p.story) }

func (r report) row(client string, got tally, received int, breaker string) {
	r.Printf(columns, client, got.outcomes[fresh], got.outcomes[stale], got.outcomes[failed],
		millis(got.percentile(50)), millis(got.percentile(99)), received, breaker)
}

func millis(d time.Duration) string {
	if d < time.Millisecond {
		return "<1 ms"
	}
	return fmt.Sprintf("%d ms", d.Milliseconds())
}

// scrape prints the counters that tell the story of the run.
func (r report) scrape(url string) error {
	resp, err := http.Get(url)
	if err != nil {
		return fmt.Errorf("scrape metrics: %w", err)
	}
	defer resp.Body.Close()

	r.Print("\nFrom /metrics, without the client and host labels:")
	wanted := regexp.MustCompile(`^resilienthttp_(calls|retries|refusals|breaker_transitions)_total.* [1-9]\d*$`)
	sameOnAll := regexp.MustCompile(`(client|host)="[^"]*",`)
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if wanted.MatchString(lines.Text()) {
			r.Print("  ", sameOnAll.ReplaceAllString(lines.Text(), ""))
		}
	}
	return lines.Err()
}
