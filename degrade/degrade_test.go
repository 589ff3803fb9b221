package degrade_test

import (
	"encoding/json"
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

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

func TestStoredPriorityIsReadAsANameOrANumber(t *testing.T) {
	want := []degrade.Priority{degrade.Optional, degrade.Standard, degrade.Critical}
	for format, unmarshal := range map[string]func([]byte, any) error{"JSON": json.Unmarshal, "YAML": yaml.Unmarshal} {
		for _, stored := range []string{`[-1, 0, 1]`, `["optional", "Standard", "1"]`} {
			var got []degrade.Priority
			require.NoError(t, unmarshal([]byte(stored), &got), format)
			assert.Equal(t, want, got, format)
		}
		for _, bad := range []string{"2", "-2", "0.5", "true"} {
			assert.EqualError(t, unmarshal([]byte(bad), new(degrade.Priority)),
				`degrade: priority is "`+bad+`", must be optional, standard or critical`, format)
		}
	}

	kept := degrade.Critical
	require.NoError(t, json.Unmarshal([]byte("null"), &kept))
	assert.Equal(t, degrade.Critical, kept)
}
