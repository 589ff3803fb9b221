package limiter

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/table"
)

// HandlerConfig holds the limits on each caller of a [Handler].
type HandlerConfig struct {
	// Rate, Burst, Windows and Fleet are as in [Config]. A Rate or a window is needed.
	// A Fleet costs one round trip for each admitted request. While its store fails, no
	// quota is stated, and each caller gets the LocalShare of its limits at once.
	Rate    float64
	Burst   int
	Windows []Window
	Fleet   Fleet

	// Key tells callers apart: requests for which it returns the same text share the
	// limits. It is called from many goroutines. If it is nil, the key is the address
	// of the connection's peer, or its /64 for IPv6, and no header is trusted. An IPv4
	// caller behind a standard IPv6 prefix, such as 64:ff9b::/96, has limits of its own.
	// A translator with a prefix from your own network looks like one caller, so set Key behind it.
	// Return only what you have verified, since each new key has limits of its own.
	Key func(*http.Request) string

	// Name keeps this handler's counts apart from other handlers' in a fleet's store.
	// It is hashed with each key and never stored, so a secret Name also keeps a
	// reader of the store from guessing keys.
	Name string

	// MaxCallers is how many of the latest callers are remembered.
	// Without a store, a forgotten caller starts afresh. The default is 10,000.
	MaxCallers int
}

func (c HandlerConfig) limiter() *Config {
	return &Config{Rate: c.Rate, Burst: c.Burst, Windows: c.Windows, Fleet: c.Fleet}
}

// Validate reports each field that is out of range.
func (c HandlerConfig) Validate() error {
	return errors.Join(c.limiter().Validate(), config.AtLeast("MaxCallers", c.MaxCallers, 1),
		config.Check(c.limiter().hasLimits(), "Rate", c.Rate, "above 0 if there are no Windows"))
}

// Handler returns a handler that limits the rate of each caller's requests to next.
// A request over a limit gets a 429 with Retry-After at once, and spends nothing.
// One that is early by 25 ms at most, as the network can make a well-paced request, is held until its turn.
// Responses state the caller's quota in the IETF RateLimit fields, by which a client
// with [Config.FollowServer] paces itself. While a Strict fleet's store fails, requests get a 503.
//
// Handler panics if the edited HandlerConfig is not valid.
func Handler(next http.Handler, edits ...func(*HandlerConfig)) http.Handler {
	cfg := config.Build(HandlerConfig{MaxCallers: 10_000}, edits)
	h := &handler{next: next, cfg: cfg, limits: cfg.limiter().limits(), grace: maxGrace}
	h.callers.Capacity = cfg.MaxCallers
	if cfg.Rate > 0 { // half the gap between turns, so that requests which arrive together get no extra turn
		h.grace = min(h.grace, h.limits.refill(0.5))
	}
	for _, w := range cfg.Windows {
		h.grace = min(h.grace, w.Per/2)
	}
	if cfg.Key == nil {
		h.cfg.Key = peerOf
	}
	return h
}

// maxGrace is how early a request may be and still get in. Without it, a Burst of 1 would
// refuse each request that the network delays less than it did the one before.
const maxGrace = 25 * time.Millisecond

type handler struct {
	next     http.Handler
	cfg      HandlerConfig
	limits   limitSet
	grace    time.Duration // the longest that a request is held for its turn
	bookings atomic.Int64

	callers table.Table[callerID, caller]
}

// callerID is a hash, so a long key takes no more room than a short one.
type callerID [16]byte

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := h.caller(h.cfg.Key(r)).admit(r.Context(), h.grace)
	announce(w.Header(), h.limits, v.usage)
	if v.admitted {
		time.Sleep(v.wait)
		h.next.ServeHTTP(w, r)
		return
	}
	status := http.StatusTooManyRequests
	if v.unavailable {
		status = http.StatusServiceUnavailable
	}
	w.Header().Set("Retry-After", fmt.Sprint(roundUp(v.wait, time.Second)))
	w.Header().Set("Retry-After-Ms", fmt.Sprint(roundUp(v.wait, time.Millisecond)))
	http.Error(w, http.StatusText(status), status)
}

// caller finds or adds the caller with that key.
func (h *handler) caller(key string) caller {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%s", h.cfg.Name, key))
	id := callerID(sum[:])
	entry := h.callers.Add(id, func() caller {
		if h.cfg.Fleet.Store == nil {
			return &timetable{meters: newMeters(h.limits)}
		}
		f := newFleet(&h.bookings)
		f.set(h.limits, h.cfg.Fleet)
		f.share.gap = 0 // a share that opened gradually would refuse a caller's ordinary bursts
		return fleetCaller{f, "caller/" + hex.EncodeToString(id[:])}
	})
	defer entry.Release()
	return entry.Value
}

// The IPv6 prefixes under which an address stands for an IPv4 caller.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")    // RFC 6052
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")  // RFC 8215
	siit       = netip.MustParsePrefix("::ffff:0:0:0/96") // RFC 2765
	compatible = netip.MustParsePrefix("::/96")           // RFC 4291
	teredo     = netip.MustParsePrefix("2001::/32")       // RFC 4380
	sixToFour  = netip.MustParsePrefix("2002::/16")       // RFC 3056
)

// peerOf is the default key.
func peerOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	addr, err := netip.ParseAddr(cmp.Or(host, r.RemoteAddr)) // a middleware above may have left out the port
	if err != nil {
		return r.RemoteAddr
	}
	addr = addr.Unmap().WithZone("")
	switch b := addr.As16(); {
	case addr.Is4(), localNAT64.Contains(addr): // there the operator chooses where the IPv4 address goes, so every bit counts
		return addr.String()
	case nat64.Contains(addr), siit.Contains(addr), compatible.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:])).String()
	case teredo.Contains(addr): // the IPv4 address comes last, with its bits inverted
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}).String()
	case sixToFour.Contains(addr): // the IPv4 address follows the prefix, and has the whole /48
		return netip.AddrFrom4([4]byte(b[2:6])).String()
	}
	return netip.PrefixFrom(addr, 64).Masked().String() // one subscriber usually has a whole /64
}

// announce states each limit in the IETF fields. Those count whole seconds, which is
// too coarse to pace by, so each member also has an exact time that package quota reads.
func announce(h http.Header, limits limitSet, usage []Tally) {
	for i, limit := range limits.each()[:len(usage)] {
		used, reset := min(usage[i].Used, limit.Count), usage[i].Reset
		name, span := fmt.Sprintf("%d-in-%v", limit.Count, limit.Per), limit.Per
		// After an outage a window can be overfull, and the first places that it frees are no room.
		exact := fmt.Sprintf("more=%d;more-ms=%s", max(usage[i].Freed-(usage[i].Used-used), 0), millis(reset))
		if limit.Per == 0 {
			name, span, exact = "rate", limits.refill(float64(limit.Count)), "full-ms="+millis(limits.refill(float64(used)))
		}
		policy := fmt.Sprintf("%q;q=%d;w=%d", name, limit.Count, roundUp(span, time.Second))
		if span%time.Second != 0 {
			policy += ";w-ms=" + millis(span)
		}
		h.Add("RateLimit-Policy", policy)
		h.Add("RateLimit", fmt.Sprintf("%q;r=%d;t=%d;%s", name, limit.Count-used, roundUp(reset, time.Second), exact))
	}
}

// roundUp returns d as a whole number of units. Adding a unit before dividing could overflow.
func roundUp(d, unit time.Duration) int64 { return int64(math.Ceil(float64(d) / float64(unit))) }

// millis rounds up to the three decimals that a structured field may have.
func millis(d time.Duration) string {
	return strconv.FormatFloat(float64(roundUp(d, time.Microsecond))/1000, 'f', -1, 64)
}
