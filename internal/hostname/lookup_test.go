package hostname_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

func TestLookupFindsTheMostSpecificPattern(t *testing.T) {
	inOrder := []string{"a.b.test:8443", "a.b.test", "*.b.test:8443", "*.b.test", "*.test:8443", "*.test"}
	patterns := map[hostname.Pattern]string{}
	for _, text := range append([]string{"b.test", "*.a.b.test", "a.b.test:443"}, inOrder...) {
		p, err := hostname.Parse(text)
		require.NoError(t, err)
		patterns[p] = text
	}
	for _, want := range append(inOrder, "") {
		assert.Equal(t, want, hostname.Lookup(patterns, hostname.Addr{Name: "a.b.test", Port: 8443}))
		p, _ := hostname.Parse(want)
		delete(patterns, p)
	}
}
