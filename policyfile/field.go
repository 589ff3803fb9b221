package policyfile

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/setting"
)

type edit = func(*resilienthttp.Policy)

// defaults returns the policy that no edit has changed.
var defaults = sync.OnceValue(func() (policy resilienthttp.Policy) {
	_ = resilienthttp.Validate(resilienthttp.WithDefault(func(p *resilienthttp.Policy) { policy = *p }))
	return policy
})

// fieldAt returns the field of p with the given index path, or with none all of p.
func fieldAt(p *resilienthttp.Policy, path []int) reflect.Value {
	return reflect.ValueOf(p).Elem().FieldByIndex(path)
}

// readField returns an edit for each value under e. The key of e must name a field of the struct
// at the index path parent. If it does not, the mistake lists the fields, and extra beside them.
func readField(e entry, parent []int, extra ...string) (edits []edit) {
	policy := new(defaults())
	field, ok := e.fieldIn(fieldAt(policy, parent).Type(), extra...)
	if !ok {
		return nil
	}
	path := slices.Concat(parent, field.Index)
	value := fieldAt(policy, path)
	e.at.Field = strings.TrimPrefix(e.at.Field+"."+setting.Spell(field.Name), ".")
	if value.Kind() == reflect.Struct {
		e.each(asKey, func(e entry) { edits = append(edits, readField(e, path)...) })
		return edits
	}
	edits = []edit{func(p *resilienthttp.Policy) { fieldAt(p, path).Set(value) }}
	switch word, _, _ := strings.Cut(e.value.Value, "("); {
	case fold(word) == "auto" || fold(word) == setting.Automatic:
		e.record(setting.Automatic)
		return edits
	case value.Kind() == reflect.Func:
		return e.readFunction(functions[field.Name], path)
	case !e.decodes(value):
		return nil
	}
	e.record(fmt.Sprint(value))
	if err := resilienthttp.Validate(resilienthttp.WithDefault(edits[0])); err != nil && e.at.Field != weightsField {
		e.failWith(err)
		return nil
	}
	return edits
}

// fieldIn returns the field of the struct t that e's key names. It reports false after a mistake, and for an extension.
func (e entry) fieldIn(t reflect.Type, extra ...string) (field reflect.StructField, ok bool) {
	key := fold(e.key)
	field, found := t.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
	switch {
	case e.isExtension():
	case !found:
		var keys []string
		for _, field := range fieldsOf(t) {
			keys = append(keys, setting.Spell(field.Name))
		}
		e.fail("unknown key, must be one of %s", strings.Join(append(keys, extra...), ", "))
	case !hasKey(field):
		e.fail("can be set only in Go code")
	default:
		return field, true
	}
	return field, false
}

// hasKey reports whether a file can set a field.
func hasKey(field reflect.StructField) bool {
	return setting.IsData(field) || functions[field.Name] != nil
}

func fieldsOf(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(t.Fields()), func(field reflect.StructField) bool { return !hasKey(field) })
}

// decodes calls decode, and reports whether that found no mistake.
func (e entry) decodes(v reflect.Value) bool {
	before := len(e.file.mistakes)
	e.decode(v)
	return len(e.file.mistakes) == before
}

// decode sets v to the value of e. It has a case for each shape of value.
func (e entry) decode(v reflect.Value) {
	switch {
	case v.Kind() == reflect.Struct:
		e.each(asKey, func(e entry) {
			if field, ok := e.fieldIn(v.Type()); ok {
				e.decode(v.FieldByIndex(field.Index))
			}
		})
	case isNull(e.value):
		e.fail("has no value; give it one, or delete the key")
	case v.Kind() == reflect.Slice:
		v.SetZero()
		for i, item := range e.items() {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			item.decode(v.Index(i))
		}
	case v.Kind() == reflect.Map:
		v.SetZero()
		e.each(func(key string) (string, error) { return key, nil }, func(e entry) {
			if v.IsNil() {
				v.Set(reflect.MakeMap(v.Type()))
			}
			value := reflect.New(v.Type().Elem()).Elem()
			e.decode(value)
			v.SetMapIndex(reflect.ValueOf(e.key), value)
		})
	case e.value.Kind != yaml.ScalarNode:
		e.fail("must be a single value")
	default:
		s := scalarOf(v.Type())
		if value, ok := s.parse(strings.TrimSpace(e.value.Value)); ok {
			v.Set(reflect.ValueOf(value).Convert(v.Type()))
		} else {
			e.fail("is %.100q, must be %s", e.value.Value, s.allowed)
		}
	}
}
