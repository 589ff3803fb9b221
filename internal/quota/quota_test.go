package quota_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/quota"
)

// parse reads one header from each line. The server's clock says 1,700,000,000.
func parse(lines string) http.Header {
	h := http.Header{"Date": {"Tue, 14 Nov 2023 22:13:20 GMT"}}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		h.Add(name, value)
	}
	return h
}

const half = 30 * time.Second

type said = quota.Statement

var spellings = map[string]struct {
	lines string
	want  said
}{
	"IETF, with a and w":            {`RateLimit: "x";a=50;w=30`, said{Remaining: 50, Reset: half}},
	"IETF, with r and t":            {`RateLimit: x; R=50; t = 30;pk=:YQ==:`, said{Remaining: 50, Reset: half}},
	"IETF, with no time":            {`RateLimit: "x";r=50`, said{Remaining: 50}},
	"IETF, with its policy":         {"RateLimit: \"x\";r=50;t=30\nRateLimit-Policy: \"y\";q=1\nRateLimit-Policy: x;q=100;w=60", said{Remaining: 50, Limit: 100, Reset: half, Window: time.Minute}},
	"IETF, in bytes":                {"RateLimit: x;r=50;t=30\nRateLimit-Policy: x;q=100;qu=\"content-bytes\"", said{Remaining: 50, Limit: 100, Reset: half, Units: true}},
	"IETF, with a cost":             {`RateLimit: x;a=50;w=30;c=5`, said{Remaining: 50, Reset: half, Units: true}},
	"IETF, as a dictionary":         {`RateLimit: limit=100, remaining=50, reset=30`, said{Remaining: 50, Limit: 100, Reset: half}},
	"IETF, in three headers":        {"RateLimit-Limit: 100, 100;w=60\nRateLimit-Remaining: 50\nRateLimit-Reset: 30", said{Remaining: 50, Limit: 100, Reset: half}},
	"a Unix time":                   {"x-ratelimit-remaining: 0\nx-ratelimit-reset: 1700000030", said{Reset: half}},
	"a Unix time in ms":             {"X-Rate-Limit-Remaining: 0\nX-Rate-Limit-Reset: 1700000030000", said{Reset: half}},
	"a time that has passed":        {"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1600000000", said{}},
	"an HTTP date":                  {"X-RateLimit-Remaining: 5.0\nX-RateLimit-Reset: Tue, 14 Nov 2023 22:13:50 UTC", said{Remaining: 5, Reset: half}},
	"Reset-After beats Reset":       {"X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 1700000030\nX-RateLimit-Reset-After: 0.25", said{Remaining: 1, Reset: 250 * time.Millisecond}},
	"a bad limit is left out":       {"X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 30\nX-RateLimit-Limit: many", said{Remaining: 1, Reset: half}},
	"OpenAI":                        {"x-ratelimit-limit-tokens: 100\nx-ratelimit-remaining-tokens: 50\nx-ratelimit-reset-tokens: 0m30s", said{Remaining: 50, Limit: 100, Reset: half, Steady: true, Units: true}},
	"OpenAI, with no limit":         {"x-ratelimit-remaining-requests: 50\nx-ratelimit-reset-requests: 30S", said{Remaining: 50, Reset: half}},
	"Anthropic":                     {"anthropic-ratelimit-requests-limit: 100\nanthropic-ratelimit-requests-remaining: 50\nanthropic-ratelimit-requests-reset: 2023-11-14T22:13:50Z", said{Remaining: 50, Limit: 100, Reset: half, Steady: true}},
	"a bad member hides no other":   {`RateLimit: "y;r=?, x;r=50;t=30`, said{Remaining: 50, Reset: half}},
	"the tighter of two partitions": {`RateLimit: x;r=50;t=1;pk=:YQ==:, x;r=0;t=30;pk=:Yg==:, x;r=7;t=1;pk=:Yw==:`, said{Reset: half}},
	"Shopify":                       {"X-Shopify-Shop-Api-Call-Limit: 32 / 40", said{Remaining: 8, Limit: 40, Reset: 16 * time.Second, Steady: true}},
	"a reset in a month":            {"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1702592000", said{Reset: 30 * 24 * time.Hour}},
	"a date with no seconds":        {"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 2023-11-14T22:14Z", said{Reset: 40 * time.Second}},
	"a bad reset is left out":       {"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: soon", said{}},
	"a negative reset is left out":  {"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: -5s", said{}},
	"an endless reset is left out":  {"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 99999999999999", said{}},
	"a vendor's own prefix":         {"X-Acme-RateLimit-Remaining-Day: 0\nX-Acme-RateLimit-Reset-Day: 30", said{Reset: half}},
	"an exact time":                 {"RateLimit: x;r=5;t=1;more=3;more-ms=2.5", said{Remaining: 5, Reset: 2500 * time.Microsecond, Exact: true, Freed: 3}},
}

func TestEachSpellingIsRead(t *testing.T) {
	for name, tc := range spellings {
		t.Run(name, func(t *testing.T) {
			got := quota.Read(parse(tc.lines))
			require.Len(t, got, 1)
			got[0].Name = ""
			assert.Equal(t, tc.want, got[0])
		})
	}
}

func TestNonsenseIsIgnored(t *testing.T) {
	for _, lines := range []string{
		"X-RateLimit-Remaining: -1", "X-RateLimit-Remaining: NaN", "X-RateLimit-Remaining: 1e3", "X-RateLimit-Remaining: 1.2.3",
		"X-RateLimit-Remaining: " + strings.Repeat("9", 400), "X-RateLimit-Reset: 30",
		"X-Shopify-Shop-Api-Call-Limit: 32", "X-Shopify-Shop-Api-Call-Limit: 0/0", "X-Days-Remaining: 0",
		"RateLimit: x;t=30", "RateLimit: ;;;,=", "RateLimit: " + strings.Repeat("x", 65) + ";r=0",
		"RateLimit: x;r=0\nRateLimit-Policy: x;q=5;qu=\"concurrent-requests\"",
	} {
		assert.Empty(t, quota.Read(parse(lines)), lines)
	}
}

func TestSpentLimitIsNotLostAmongMany(t *testing.T) {
	all := quota.Read(parse("RateLimit: a;r=5, b;r=5, c;r=5, d;r=5, e;r=5, f;r=5, g;r=5, h;r=5, i;r=5, spent;r=0"))
	require.Len(t, all, quota.MaxStatements)
	assert.Equal(t, "spent", all[0].Name)
}

func FuzzRead(f *testing.F) {
	for _, tc := range spellings {
		f.Add(tc.lines)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		all := quota.Read(parse(lines))
		require.LessOrEqual(t, len(all), quota.MaxStatements)
		for _, s := range all {
			require.True(t, s.Remaining >= 0 && s.Remaining <= 1e15 && s.Limit >= 0 && s.Limit <= 1e15, s)
			require.True(t, s.Reset >= 0 && s.Reset <= quota.Longest && s.Window >= 0 && s.Window <= quota.Longest, s)
			require.True(t, !s.Steady || s.Limit > s.Remaining, s)
		}
	})
}
