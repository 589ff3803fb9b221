package deadline

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// Header is a request header that carries the time left. That is a span and not
// an instant, so the clocks of two machines need not agree.
type Header string

// The headers that are sent and understood.
const (
	HeaderMillis Header = "X-Request-Timeout-Ms" // milliseconds: 1500
	HeaderGRPC   Header = "Grpc-Timeout"         // up to eight digits and a unit: 1500m
)

// unlimited is the time left when nothing limits it.
const unlimited time.Duration = math.MaxInt64

const maxGRPCCount = 99_999_999

var grpcUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

func (h Header) canonical() Header {
	return Header(http.CanonicalHeaderKey(strings.TrimSpace(string(h))))
}

// format rounds down, but not to 0, which some servers take for no limit.
func (h Header) format(left time.Duration) string {
	left = max(left, time.Millisecond)
	if h == HeaderMillis {
		return strconv.FormatInt(left.Milliseconds(), 10)
	}
	units := "mSMH" // any Duration fits in the last
	for left/grpcUnits[units[0]] > maxGRPCCount {
		units = units[1:]
	}
	return strconv.FormatInt(int64(left/grpcUnits[units[0]]), 10) + units[:1]
}

// read returns the shortest time that fields give under h, or unlimited.
func (h Header) read(fields http.Header) time.Duration {
	left := unlimited
	for value := range header.List(header.Values(fields, string(h))) {
		left = min(left, h.parse(value))
	}
	return left
}

// parse returns unlimited unless value, which is not empty, is a time. A gRPC time
// of 0 has run out, but 0 milliseconds is how proxies write "no limit".
func (h Header) parse(value string) time.Duration {
	unit := time.Millisecond
	if last := len(value) - 1; h == HeaderGRPC {
		value, unit = value[:last], grpcUnits[value[last]]
	}
	count, ok := header.Number(value)
	if left := count * float64(unit); ok && unit > 0 && (left >= 1 || h == HeaderGRPC) && left < float64(unlimited) {
		return time.Duration(left)
	}
	return unlimited
}
