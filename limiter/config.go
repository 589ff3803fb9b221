package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// Config holds the limits on requests to a host. They count requests on the
// wire, retries and hedges included. By default there are none.
type Config struct {
	// Disabled switches every limit off.
	Disabled bool

	// Rate is the number of requests a second. Zero means no limit. With
	// Burst, one second can see more: for a quota of "N a second", use Windows.
	Rate float64

	// Burst is how many requests may go at once after a lull. Zero is one
	// second's worth, and at least 1. A request keeps its token while it waits
	// for other limits, such as its host's fleet, so a route or a tenant
	// with room for a single token loses that time and falls short of its Rate.
	Burst int

	// Windows are limits of the form "N in any minute". All of them hold, and so does Rate.
	Windows []Window

	// Fleet shares those limits between replicas. By default each process has its own.
	Fleet Fleet

	// FollowServer paces requests by what the host says of its quotas, in the
	// RateLimit and X-RateLimit headers and in the Retry-After of a 429 or 403.
	// Until the host's first answer, 96 calls go at once and any more wait up to a second.
	//
	// A reset may be in seconds, a Unix time, a duration such as 6m0s, or a date. Figures that cannot
	// be read are ignored. A retry waits at most 10 s for the quota, unless its call has patience.
	// A client remembers at least the last 2,048 quotas.
	FollowServer bool

	// QuotaKey tells FollowServer which requests share a quota: those for which
	// it returns the same text. If it is nil, requests with the same credentials do.
	// It is called from many goroutines, and may be called more than once for a call. Those are:
	//
	//   - Authorization, Cookie, and any header whose name ends in the word Auth, Key, Apikey, Token, Secret,
	//     Account, Organization, Project, Tenant, Tenant-Id or Client-Id, except an idempotency key;
	//   - the query parameters key, apikey, api_key, api-key and access_token;
	//   - the URL's userinfo.
	QuotaKey func(*http.Request) string

	// MaxWait is the longest that a request waits for its turn, before it has a
	// bulkhead slot and again after. One whose turn would come later, or too late
	// for an answer by its deadline, is refused at once. The default
	// is 30 s, or the call's patience if that is longer; zero never waits.
	MaxWait time.Duration
}

const defaultMaxWait = 30 * time.Second

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{MaxWait: defaultMaxWait} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	errs := []error{
		config.Check(c.Rate >= 0 && !math.IsInf(c.Rate, 1), "Limiter.Rate", c.Rate, "finite and at least 0"),
		config.AtLeast("Limiter.Burst", c.Burst, 0),
		config.Check(c.Fleet.LocalShare >= 0 && c.Fleet.LocalShare <= 1, "Limiter.Fleet.LocalShare", c.Fleet.LocalShare, "from 0 to 1"),
		config.Span("Limiter.MaxWait", c.MaxWait),
	}
	for i, w := range c.Windows {
		field := fmt.Sprintf("Limiter.Windows[%d]", i)
		errs = append(errs, config.AtLeast(field+".Count", w.Count, 1), config.AtLeast(field+".Per", w.Per, time.Millisecond))
	}
	return errors.Join(errs...)
}

func (c *Config) follows() bool { return !c.Disabled && c.FollowServer }

func (c *Config) hasLimits() bool { return !c.Disabled && (c.Rate != 0 || len(c.Windows) > 0) }

// limits returns a copy of Rate, Burst and Windows, with Burst's default filled in.
func (c *Config) limits() limitSet {
	burst := cmp.Or(c.Burst, int(min(max(c.Rate, 1), math.MaxInt32)))
	return limitSet{Rate: c.Rate, Burst: burst, Windows: slices.Clone(c.Windows)}
}
