package policyfile

import (
	"errors"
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

// readField appends an edit for each value under e. The key of e must name a field of the struct
// at the index path parent. If it does not, the error lists the fields, and extra beside them.
func readField(e entry, parent []int, edits *[]edit, extra ...string) error {
	policy := new(defaults())
	index, err := e.fieldIn(fieldAt(policy, parent), extra...)
	if err != nil {
		return err
	}
	path := slices.Concat(parent, index)
	value := fieldAt(policy, path)
	if value.Kind() == reflect.Struct {
		return e.each(asKey, func(e entry) error { return readField(e, path, edits) })
	}
	if word, _, _ := strings.Cut(e.value.Value, "("); fold(word) != "auto" && fold(word) != setting.Automatic {
		if err := e.decode(value); err != nil {
			return err
		}
	}
	set := func(p *resilienthttp.Policy) { fieldAt(p, path).Set(value) }
	if err := resilienthttp.Validate(resilienthttp.WithDefault(set)); err != nil {
		_, reason, _ := strings.Cut(err.Error(), "default policy: ")
		reason, _, _ = strings.Cut(reason, " (write ") // advice such as "write 5*time.Second" is for Go code
		return e.errorf("%s", reason)
	}
	*edits = append(*edits, set)
	return nil
}

// fieldIn returns the index of the field that e's key names in the struct v.
func (e entry) fieldIn(v reflect.Value, extra ...string) ([]int, error) {
	name := fold(e.key)
	field, found := v.Type().FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, name) })
	switch {
	case !found:
		var keys []string
		for key := range setting.Fields(v) {
			keys = append(keys, key)
		}
		return nil, e.unknown(append(keys, extra...))
	case !setting.IsData(field):
		return nil, e.errorf("can be set only in Go code")
	}
	return field.Index, nil
}

// decode sets v to the value of e.
func (e entry) decode(v reflect.Value) error {
	switch {
	case v.Kind() == reflect.Struct:
		return e.each(asKey, func(e entry) error {
			index, err := e.fieldIn(v)
			if err != nil {
				return err
			}
			return e.decode(v.FieldByIndex(index))
		})
	case isNull(e.value):
		return e.errorf("has no value; give it one, or delete the key")
	case v.Kind() == reflect.Slice:
		v.SetZero()
		for i, item := range e.items() {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			if err := item.decode(v.Index(i)); err != nil {
				return err
			}
		}
		return nil
	case e.value.Kind != yaml.ScalarNode:
		return e.errorf("must be a single value")
	}
	if err := setScalar(v, strings.TrimSpace(e.value.Value)); err != nil {
		return e.errorf("is %.100q, %w", e.value.Value, err)
	}
	return nil
}

// setScalar parses text itself, ignoring YAML's types, so that quotes make no difference and 010 is ten.
func setScalar(v reflect.Value, text string) error {
	_, named := reflect.TypeAssert[fmt.Stringer](v)
	switch {
	case v.Type() == reflect.TypeFor[time.Duration]():
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		v.SetInt(int64(d))
		return must(err == nil && d >= 0, "a duration with a unit (ms, s, m or h), such as 500ms or 1m30s")
	case v.CanInt() && named:
		return setByName(v, text)
	case v.CanInt():
		n, err := strconv.ParseFloat(text, 64)
		v.SetInt(int64(n))
		return must(err == nil && float64(v.Int()) == n, "a whole number")
	case v.CanFloat():
		n, err := strconv.ParseFloat(text, 64)
		v.SetFloat(n)
		return must(err == nil, "a number, such as 0.5")
	case v.Kind() == reflect.Bool:
		b, ok := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(text)]
		v.SetBool(b)
		return must(ok, "true or false")
	}
	v.SetString(text)
	return nil
}

// setByName sets an enumeration by trying the String of each small number. A number that
// is not a member has a bracket in its String, as in "degrade.Priority(7)".
func setByName(v reflect.Value, text string) error {
	var names []string
	for i := int64(-8); i < 32; i++ {
		v.SetInt(i)
		if name := fmt.Sprint(v); !strings.Contains(name, "(") {
			if names = append(names, name); fold(name) == fold(text) {
				return nil
			}
		}
	}
	return must(false, "one of "+strings.Join(names, ", "))
}

func must(ok bool, allowed string) error {
	if ok {
		return nil
	}
	return errors.New("must be " + allowed)
}
