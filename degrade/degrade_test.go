package degrade_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/degrade"
)

func TestLevelIsReadAsOperatorsTypeIt(t *testing.T) {
	var levels []degrade.Level
	require.NoError(t, json.Unmarshal([]byte(`["normal", " Degraded\n", "MINIMAL", "maintenance"]`), &levels))
	text, err := json.Marshal(levels)
	require.NoError(t, err)
	assert.JSONEq(t, `["NORMAL", "DEGRADED", "MINIMAL", "MAINTENANCE"]`, string(text))

	assert.EqualError(t, new(degrade.Level).UnmarshalText([]byte("low")),
		`degrade: level is "low", must be NORMAL, DEGRADED, MINIMAL or MAINTENANCE`)
	assert.Equal(t, "degrade.Level(9)", degrade.Level(9).String())
}
