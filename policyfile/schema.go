package policyfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strings"
	"unicode"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/setting"
)

// schema is a JSON Schema, or a part of one.
type schema = map[string]any

// Schema returns a JSON Schema (draft 7) of the file, for editors. It knows each key and the type of
// its value. Only [Check] knows the ranges of values, and which hosts and routes are valid.
func Schema() []byte {
	defs := definitions{}
	keys := defs.keysOf(reflect.TypeFor[resilienthttp.Policy](), true)
	defs["policy"] = object(keys)
	keys["routes"] = mapOf(ref("policy"))
	defs["host"] = object(keys)
	defs[setting.Automatic] = text(anySpelling("auto", setting.Automatic) + `|(` + anySpelling("auto", setting.Automatic) + `) *\(.*`)

	root := object(schema{"default": ref("policy"), "hosts": mapOf(ref("host")), "version": true, "$schema": true})
	root["$schema"], root["title"], root["definitions"] = "http://json-schema.org/draft-07/schema#", "resilienthttp policies", defs
	data, _ := json.MarshalIndent(root, "", "  ") // it holds only maps, lists and scalars
	return append(data, '\n')
}

// definitions is the parts that others refer to, by name.
type definitions schema

// define adds s, and returns a reference to it.
func (d definitions) define(name string, s schema) schema {
	d[name] = s
	return ref(name)
}

// keysOf returns the schema for each key of the struct t. If t is a policy or a section of one, a value can be automatic.
func (d definitions) keysOf(t reflect.Type, section bool) schema {
	keys := schema{}
	for _, field := range fieldsOf(t) {
		name := t.String() + "." + field.Name
		var s schema
		switch {
		case field.Type.Kind() == reflect.Struct:
			s = object(d.keysOf(field.Type, section))
		case section:
			s = schema{"anyOf": []schema{d.value(cmp.Or(functions[field.Name], field.Type)), ref(setting.Automatic)}}
		default:
			s = d.value(field.Type)
		}
		keys[setting.Spell(field.Name)] = d.define(name, s)
	}
	return keys
}

// value returns the schema for a value of type t. Its cases are those of entry.decode.
func (d definitions) value(t reflect.Type) schema {
	switch t.Kind() {
	case reflect.Struct:
		s := object(d.keysOf(t, false))
		s["type"], s["minProperties"] = "object", 1
		return s
	case reflect.Slice:
		item := d.value(t.Elem())
		return schema{"anyOf": []schema{{"type": "array", "items": item}, item}}
	case reflect.Map:
		return schema{"type": "object", "additionalProperties": d.value(t.Elem())}
	default:
		s := scalarOf(t)
		return d.define(t.String(), schema{"description": s.allowed, "anyOf": []schema{s.typed, text(s.pattern)}})
	}
}

// object returns the schema of a map with the given keys. An editor offers them in that spelling, and allows the others.
func object(keys schema) schema {
	others := schema{"^[xX]-": true}
	for key, s := range keys {
		others["^("+anySpelling(key)+")$"] = s
	}
	// The patterns go under allOf, since the Ajv validator refuses one that also matches a property beside it.
	allowed := schema{"patternProperties": others, "additionalProperties": false}
	return schema{"type": []string{"object", "null"}, "properties": maps.Clone(keys), "allOf": []schema{allowed}}
}

func mapOf(value schema) schema {
	return schema{"type": []string{"object", "null"}, "additionalProperties": value}
}

func ref(name string) schema { return schema{"$ref": "#/definitions/" + name} }

func text(pattern string) schema { return schema{"type": "string", "pattern": "^(" + pattern + ")$"} }

// anySpelling returns a pattern for the words in either letter case, and with any separator or none.
func anySpelling(words ...string) string {
	var pattern strings.Builder
	for _, r := range strings.Join(words, "|") {
		switch {
		case unicode.IsLetter(r):
			fmt.Fprintf(&pattern, "[%c%c]", unicode.ToLower(r), unicode.ToUpper(r))
		case r == '|':
			pattern.WriteRune(r)
		case r == '_':
			pattern.WriteString("[-_ ]?")
		default:
			pattern.WriteString(regexp.QuoteMeta(string(r)))
		}
	}
	return pattern.String()
}
