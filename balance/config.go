package balance

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// maxWeight is the highest weight of an endpoint.
const maxWeight = 1_000_000

// Config says where a host's requests go. The zero Config leaves them as they are.
type Config struct {
	// Endpoints are the replicas that share the requests, each as a scheme, a host, and perhaps a port
	// and a path prefix: "http://10.0.0.1:8080/v2". The request's own host is then only
	// a name, and need not resolve. Requests go there with all their credentials.
	//
	// The Host header is the endpoint's name, or for an IP address the request's own. A certificate
	// is checked against the endpoint as it is written. Redirects, links and cookies in
	// the response's header that name the endpoint are changed to name the request's own host.
	// A Request.Host that differs from the URL is always kept. A forward proxy is asked for the endpoint.
	Endpoints []string

	// Backup are endpoints for when none of the others is well, and for a retry
	// that has tried all of those. Without Endpoints, they back the request's own host.
	Backup []string

	// Spread makes each address of a name an endpoint of its own. The URL stays as it
	// is, and with it the Host header and the certificate check. It needs our base
	// transport, and does nothing behind a proxy or a dial function of your own.
	//
	// The name is looked up again after 10 s, or after 1 s if an address has begun to rest.
	// After 30 s with no lookup, calls wait for a new one, for up to half their time.
	Spread bool

	// Weights gives listed endpoints a weight from 0 to 1,000,000. The others have 1. While all are
	// well, each gets calls in proportion to its weight, so 19 to 1 is a 5% canary. Among those of equal
	// weight the least busy is preferred. Weight 0 drains an endpoint: it gets no new request of any kind.
	//
	// Once any weight above 0 is given, the addresses that a name is spread over share its weight.
	Weights map[string]int

	// Affinity, if set, returns the key of a request. Calls with one key go to one endpoint, in
	// every process and whatever the order of the list. While that endpoint rests, they go to the key's
	// next choice, as a retry does. Adding or removing an endpoint moves only its own keys.
	//
	// A request with the empty key is balanced as usual. Keys are never logged or
	// made labels. Affinity is called for each attempt, from many goroutines.
	Affinity func(*http.Request) string
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{} }

// Validate reports each endpoint and weight that is not valid, and why.
func (c Config) Validate() error {
	var errs []error
	listed := map[string]bool{} // by the id of the location
	for i, text := range slices.Concat(c.Endpoints, c.Backup) {
		field := "Balance.Endpoints"
		if i >= len(c.Endpoints) {
			field, i = "Balance.Backup", i-len(c.Endpoints)
		}
		l, err := parse(text)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s[%d] is %q, %w", field, i, withoutPassword(text), err))
		}
		listed[l.id] = true
	}
	if len(c.Weights) > 0 && errs == nil {
		errs = c.checkWeights(listed)
	}
	return errors.Join(errs...)
}

func (c Config) checkWeights(listed map[string]bool) (errs []error) {
	weights := c.weights()
	for _, text := range slices.Sorted(maps.Keys(c.Weights)) {
		l, err := parse(text)
		field, weight := fmt.Sprintf("Balance.Weights[%q]", withoutPassword(text)), c.Weights[text]
		switch {
		case err != nil:
			errs = append(errs, fmt.Errorf("%s is not among Endpoints or Backup, and %w", field, err))
		case !listed[l.id]:
			errs = append(errs, fmt.Errorf("%s is not among Endpoints or Backup", field))
		default:
			errs = append(errs,
				config.Check(weight >= 0 && weight <= maxWeight, field, weight, "from 0 to 1000000"),
				config.Check(weight == weights[l.id], field, weight, "the same for each spelling of that endpoint"))
		}
	}
	maps.DeleteFunc(weights, func(id string, weight int) bool { return weight != 0 || !listed[id] })
	if allDrained := len(c.Endpoints) > 0 && len(weights) == len(listed); allDrained {
		errs = append(errs, errors.New("Balance.Weights drains every endpoint, must leave one above 0"))
	}
	return errs
}

// weights returns Weights by the id of each location.
func (c Config) weights() map[string]int {
	byID := map[string]int{}
	for text, weight := range c.Weights {
		if l, err := parse(text); err == nil {
			byID[l.id] = max(byID[l.id], weight)
		}
	}
	return byID
}

func withoutPassword(text string) string {
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		return "..." + text[at:]
	}
	return text
}
