package systems

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestEqualClientsScoreTheSameAndABrokenOneIsFoundOut(t *testing.T) {
	twin := Client{"twin", sim.Plain}
	dead := Client{"dead", func(http.RoundTripper) http.RoundTripper { return stub.Status(http.StatusBadGateway) }}
	run := Play(t, Draw{First: 1, Count: 1, Kinds: regexp.MustCompile("^(cli|ban)$")}, twin, dead)

	require.Len(t, run.Kinds, 2)
	for _, k := range run.Kinds {
		base := k.Score(plain).Served
		assert.Greater(t, base, 0.0, k.Name)
		assert.Less(t, base, 100.0, "%s: the trouble costs net/http some users", k.Name)
		assert.InDelta(t, base, k.Score(twin).Served, 1e-9, "%s: every client has the same luck", k.Name)
		assert.Zero(t, k.Score(dead).Served, k.Name)
	}
	harmed := run.Verdict()[1]
	assert.Equal(t, []float64{0, 0, 1}, harmed.Values[:3], "the verdict counts the harm in cli, and leaves out ban")
}
