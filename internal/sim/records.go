package sim

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A record is one finished call or request. Its status is zero if no answer came.
type record struct {
	method, url string
	start, end  time.Duration
	status      int
}

type records []record

func (rs records) where(keep func(record) bool) records {
	var kept records
	for _, r := range rs {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

func (rs records) started(from, to time.Duration) records {
	return rs.where(func(r record) bool { return from <= r.start && r.start < to })
}

func (rs records) ended(from, to time.Duration) records {
	return rs.where(func(r record) bool { return from <= r.end && r.end < to })
}

func (rs records) under(prefix string) records {
	return rs.where(func(r record) bool { return strings.HasPrefix(r.url, prefix) })
}

func (rs records) with(status int) records {
	return rs.where(func(r record) bool { return r.status == status })
}

func (rs records) answered() records { return rs.with(http.StatusOK) }

func (rs records) lost() records {
	return rs.where(func(r record) bool { return r.status != http.StatusOK })
}

func (rs records) count() float64 { return float64(len(rs)) }

func (rs records) percentAnswered() float64 { return 100 * rs.answered().count() / rs.count() }

// waits returns how long each took, in milliseconds, shortest first.
func (rs records) waits() []float64 {
	waits := make([]float64, len(rs))
	for i, r := range rs {
		waits[i] = float64(r.end-r.start) / float64(ms)
	}
	slices.Sort(waits)
	return waits
}

func (rs records) p99() float64 {
	if len(rs) == 0 {
		return math.NaN()
	}
	return rs.waits()[len(rs)*99/100]
}

func mean(values []float64) float64 {
	var sum float64
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}
