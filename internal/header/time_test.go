package header_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

const longest = (1 << 31) * time.Second

var retryAfters = map[string]time.Duration{
	"2": 2 * time.Second, " 2.5 ": 2500 * time.Millisecond, "0": 0, "007": 7 * time.Second, strings.Repeat("9", 400): longest,
	"Sun, 03 Jan 2027 10:00:05 GMT":   5 * time.Second,
	"sun,  3 JAN 2027 10:00:05 utc":   5 * time.Second,
	"Sunday, 03-Jan-27 10:00:05 GMT":  5 * time.Second,
	"Sun Jan  3 10:00:05 2027":        5 * time.Second,
	"Sun, 03 Jan 2027 11:00:05 +0100": 5 * time.Second,
	"2s":                              2 * time.Second, "1500 MS": 1500 * time.Millisecond, "1m30s": 90 * time.Second,
	"2027-01-03T10:01Z":             time.Minute,
	"2027-01-03T10:00:05Z":          5 * time.Second,
	"Sat, 02 Jan 2027 10:00:05 GMT": 0,
}

func retryAfter(value string) (time.Duration, bool) {
	return header.RetryAfter(http.Header{"Retry-After": {value}, "Date": {"Sun, 03 Jan 2027 10:00:00 GMT"}})
}

func TestRetryAfterAsServersWriteIt(t *testing.T) {
	for value, want := range retryAfters {
		got, ok := retryAfter(value)
		assert.True(t, ok, value)
		assert.Equal(t, want, got, value)
	}
	wait, _ := header.RetryAfter(http.Header{"Retry-After": {"2"}, "Retry-After-Ms": {"1500"}})
	assert.Equal(t, 1500*time.Millisecond, wait)
	wait, _ = header.RetryAfter(http.Header{"Retry-After": {time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)}})
	assert.InDelta(t, 60, wait.Minutes(), 1, "with no Date, by our own clock")
	for _, nonsense := range []string{"", "-1", "-1s", "soon", "NaN", "Inf", "1e3", "0x10", "1.2.3", ".", "1_0"} {
		_, ok := retryAfter(nonsense)
		assert.False(t, ok, nonsense)
	}
}

// FuzzRetryAfter checks that no value gives a wait out of range, and that space around it changes nothing.
func FuzzRetryAfter(f *testing.F) {
	for seed := range retryAfters {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		wait, ok := retryAfter(value)
		require.GreaterOrEqual(t, wait, time.Duration(0))
		require.LessOrEqual(t, wait, longest)
		padded, paddedOK := retryAfter(" " + value + "\t")
		require.Equal(t, []any{wait, ok}, []any{padded, paddedOK})
	})
}
