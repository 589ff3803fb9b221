package hostname_test

import (
	"net/url"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// FuzzPattern checks that a pattern's clean form means the same, and that it matches the URL which it spells.
func FuzzPattern(f *testing.F) {
	for _, seed := range []string{
		"api.test", "API.test.:8443", "*.test", "https://api.test/", "[::1]:80", "::1", "[fe80::1%eth0]", "bücher.test", "0::.", "a/b", "*", ":",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := hostname.Parse(text)
		if err != nil {
			return
		}
		require.True(t, utf8.ValidString(p.String()))
		again, err := hostname.Parse(p.String())
		require.NoError(t, err)
		require.Equal(t, p, again)
		require.True(t, p.Matches(p.Example()))

		if !p.Wildcard {
			addr, ok := hostname.Of(&url.URL{Scheme: "https", Host: p.String()})
			require.True(t, ok)
			require.True(t, p.Matches(addr))
			addr.Name = "x" + addr.Name
			require.False(t, p.Matches(addr))
		}
	})
}
