// Package setting spells the fields of a policy as JSON and policy files do. It goes
// by reflection, so a new field needs no entry anywhere.
package setting

import (
	"iter"
	"reflect"
	"regexp"
	"strings"
)

// Automatic stands for a value that the library chooses.
const Automatic = "automatic"

// IsData reports whether a field is exported, and holds data and not code.
func IsData(field reflect.StructField) bool {
	return field.IsExported() && field.Type.Kind() != reflect.Func && field.Type.Kind() != reflect.Interface
}

// Fields yields the fields of a struct that hold data, each with its key.
func Fields(v reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for field, value := range v.Fields() {
			if IsData(field) && !yield(Spell(field.Name), value) {
				return
			}
		}
	}
}

var wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)

// Spell turns MaxAttempts into max_attempts.
func Spell(name string) string { return strings.ToLower(wordBreak.ReplaceAllString(name, "${1}_$2")) }
