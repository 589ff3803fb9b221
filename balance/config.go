package balance

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Config says where a host's requests go. The zero Config leaves them as they are.
type Config struct {
	// Endpoints are the replicas that share the requests, each as a scheme, a host
	// and perhaps a port: "http://10.0.0.1:8080". The request's own host is then only
	// a name, and need not resolve. Requests go there with all their credentials.
	//
	// The Host header is the endpoint's name, or for an IP address the request's own.
	// A certificate is checked against the endpoint as it is written.
	Endpoints []string

	// Backup are endpoints for when none of the others is well, and for a retry
	// that has tried all of those. Without Endpoints, they back the request's own host.
	Backup []string

	// Spread makes each address of a name an endpoint of its own. The URL stays as it
	// is, and with it the Host header and the certificate check. It needs our base
	// transport, and does nothing behind a proxy or a dial function of your own.
	Spread bool
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{} }

// Validate reports each endpoint that is not valid, and why.
func (c Config) Validate() error {
	var errs []error
	for i, text := range slices.Concat(c.Endpoints, c.Backup) {
		field := "Balance.Endpoints"
		if i >= len(c.Endpoints) {
			field, i = "Balance.Backup", i-len(c.Endpoints)
		}
		if _, err := parse(text); err != nil {
			if at := strings.LastIndexByte(text, '@'); at >= 0 {
				text = "..." + text[at:] // it may hold a password
			}
			errs = append(errs, fmt.Errorf("%s[%d] is %q, %w", field, i, text, err))
		}
	}
	return errors.Join(errs...)
}

// location is a listed endpoint. The zero location is wherever the request points.
type location struct {
	scheme, host string
	isIP         bool
}

func parse(text string) (location, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	addr, hasHost := hostname.Of(u)
	switch lower := strings.ToLower(strings.TrimSpace(text)); {
	case !strings.HasPrefix(lower, "http://") && !strings.HasPrefix(lower, "https://"):
		return location{}, errors.New(`must begin with "http://" or "https://"`)
	case strings.Contains(text, "@"):
		return location{}, errors.New("must have no user name or password")
	case err != nil:
		return location{}, fmt.Errorf("must be a URL: %w", errors.Unwrap(err))
	case !hasHost, addr.Port == 0, strings.ContainsAny(addr.Name, "*,"), strings.Contains(addr.Name, ":") && u.Host[0] != '[':
		return location{}, errors.New("must have one host, and a port from 1 to 65535 if any")
	case strings.Trim(u.Path, "/") != "", u.RawQuery != "", u.Fragment != "":
		return location{}, errors.New("must have no path, query or fragment")
	}
	isIP := u.Host[0] == '[' || strings.Trim(addr.Name, "0123456789.") == ""
	return location{u.Scheme, strings.ToLower(u.Host), isIP}, nil
}
