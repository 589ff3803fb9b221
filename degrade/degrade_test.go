package degrade_test

import (
	"encoding/json"
	"flag"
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

func TestPriorityIsReadFromAFlag(t *testing.T) {
	var priority degrade.Priority
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.TextVar(&priority, "priority", degrade.Optional, "")
	assert.Equal(t, "optional", flags.Lookup("priority").DefValue)
	require.NoError(t, flags.Set("priority", " Critical"))
	assert.Equal(t, degrade.Critical, priority)
	assert.EqualError(t, flags.Set("priority", "high"), `degrade: priority is "high", must be optional, standard or critical`)
}
