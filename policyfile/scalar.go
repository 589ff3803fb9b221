package policyfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// scalar is how a single value of some type is written, for the parser and the schema.
type scalar struct {
	allowed string // in words
	// parse reads text itself, ignoring YAML's types, so that quotes make no difference and 010 is ten.
	// Its value can be converted to the type.
	parse func(text string) (value any, ok bool)
	// These are for the schema: the values that JSON has a type for, and a pattern for those that are text.
	typed   schema
	pattern string
}

const numeral = `\+?(\d+\.?\d*|\.\d+)`

var switches = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func scalarOf(t reflect.Type) scalar {
	switch v := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Duration]():
		return scalar{
			"a duration with a unit (ms, s, m or h), such as 500ms or 1m30s", parseDuration,
			schema{"const": 0}, `0|(` + numeral + ` *([nuµmNUM]?[sS]|[mhMH]) *)+`,
		}
	case v.CanInt() && t.Implements(reflect.TypeFor[fmt.Stringer]()):
		return enumeration(t)
	case v.CanInt():
		return scalar{"a whole number", parseInt, schema{"type": "integer", "minimum": 0}, `\d+`}
	case v.CanFloat():
		return scalar{"a number, such as 0.5", parseFloat, schema{"type": "number", "minimum": 0}, numeral}
	case t.Kind() == reflect.Bool:
		return scalar{"true or false", parseBool, schema{"type": "boolean"}, anySpelling(slices.Sorted(maps.Keys(switches))...)}
	}
	return scalar{"text", parseString, schema{"type": "string"}, `.*`}
}

func parseDuration(text string) (any, bool) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	return d, err == nil && d >= 0
}

func parseInt(text string) (any, bool) {
	number, err := strconv.ParseFloat(text, 64)
	return int(number), err == nil && float64(int(number)) == number
}

func parseFloat(text string) (any, bool) {
	number, err := strconv.ParseFloat(text, 64)
	return number, err == nil
}

func parseBool(text string) (any, bool) {
	on, ok := switches[strings.ToLower(text)]
	return on, ok
}

func parseString(text string) (any, bool) { return text, true }

// enumeration finds the names of t by trying the String of each small number. A number
// that is not a member has a bracket in its String, as in "degrade.Priority(7)".
func enumeration(t reflect.Type) scalar {
	var names []string
	values := map[string]int64{}
	for i := int64(-8); i < 32; i++ {
		if name := fmt.Sprint(reflect.ValueOf(i).Convert(t)); !strings.Contains(name, "(") {
			names, values[fold(name)] = append(names, strings.NewReplacer(" ", "_", "-", "_").Replace(name)), i
		}
	}
	parse := func(text string) (any, bool) {
		value, ok := values[fold(text)]
		return value, ok
	}
	return scalar{"one of " + strings.Join(names, ", "), parse, schema{"enum": names}, anySpelling(names...)}
}
