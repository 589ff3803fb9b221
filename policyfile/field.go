package policyfile

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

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
// at the index path parent. If it does not, the fault lists the fields, and extra beside them.
func readField(e entry, parent []int, extra ...string) (edits []edit) {
	policy := new(defaults())
	index := e.fieldIn(fieldAt(policy, parent), extra...)
	if index == nil {
		return nil
	}
	path := slices.Concat(parent, index)
	value := fieldAt(policy, path)
	e.at.Name = strings.TrimPrefix(e.at.Name+"."+setting.Spell(reflect.TypeOf(*policy).FieldByIndex(path).Name), ".")
	if value.Kind() == reflect.Struct {
		e.each(asKey, func(e entry) { edits = append(edits, readField(e, path)...) })
		return edits
	}
	before := len(e.file.faults)
	if word, _, _ := strings.Cut(e.value.Value, "("); fold(word) != "auto" && fold(word) != setting.Automatic {
		e.decode(value)
	}
	e.file.Values[e.at] = fmt.Sprint(value)
	set := func(p *resilienthttp.Policy) { fieldAt(p, path).Set(value) }
	if err := resilienthttp.Validate(resilienthttp.WithDefault(set)); err != nil && len(e.file.faults) == before {
		_, reason, _ := strings.Cut(err.Error(), "default policy: ")
		reason, _, _ = strings.Cut(reason, " (write ") // advice such as "write 5*time.Second" is for Go code
		e.fail("%s", reason)
	}
	return []edit{set}
}

// fieldIn returns the index of the field that e's key names in the struct v, or nil after a fault.
func (e entry) fieldIn(v reflect.Value, extra ...string) []int {
	name := fold(e.key)
	switch field, found := v.Type().FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, name) }); {
	case !found:
		var keys []string
		for key := range setting.Fields(v) {
			keys = append(keys, key)
		}
		e.fail("unknown key, must be one of %s", strings.Join(append(keys, extra...), ", "))
	case !setting.IsData(field):
		e.fail("can be set only in Go code")
	default:
		return field.Index
	}
	return nil
}

// decode sets v to the value of e. It has a case for each shape of value.
func (e entry) decode(v reflect.Value) {
	switch {
	case v.Kind() == reflect.Struct:
		e.each(asKey, func(e entry) {
			if index := e.fieldIn(v); index != nil {
				e.decode(v.FieldByIndex(index))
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
		if ok, allowed := setScalar(v, strings.TrimSpace(e.value.Value)); !ok {
			e.fail("is %.100q, must be %s", e.value.Value, allowed)
		}
	}
}

// setScalar parses text itself, ignoring YAML's types, so that quotes make no difference and 010 is ten.
// It reports whether that worked, and what v's type allows.
func setScalar(v reflect.Value, text string) (ok bool, allowed string) {
	_, named := reflect.TypeAssert[fmt.Stringer](v)
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case v.Type() == reflect.TypeFor[time.Duration]():
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		v.SetInt(int64(d))
		return err == nil && d >= 0, "a duration with a unit (ms, s, m or h), such as 500ms or 1m30s"
	case v.CanInt() && named:
		return setByName(v, text)
	case v.CanInt():
		v.SetInt(int64(number))
		return err == nil && float64(v.Int()) == number, "a whole number"
	case v.CanFloat():
		v.SetFloat(number)
		return err == nil, "a number, such as 0.5"
	case v.Kind() == reflect.Bool:
		b, ok := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(text)]
		v.SetBool(b)
		return ok, "true or false"
	}
	v.SetString(text)
	return true, "text"
}

// setByName sets an enumeration by trying the String of each small number. A number that
// is not a member has a bracket in its String, as in "degrade.Priority(7)".
func setByName(v reflect.Value, text string) (ok bool, allowed string) {
	var names []string
	for i := int64(-8); i < 32 && !ok; i++ {
		v.SetInt(i)
		if name := fmt.Sprint(v); !strings.Contains(name, "(") {
			names, ok = append(names, name), fold(name) == fold(text)
		}
	}
	return ok, "one of " + strings.Join(names, ", ")
}
