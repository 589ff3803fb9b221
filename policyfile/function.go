package policyfile

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

// function is what a file writes for a field that is a function, as in "partition: {header: X-Tenant}".
type function interface {
	fmt.Stringer
	check() error
	// replace returns the function that takes the place of old.
	replace(old any) any
}

// functions has the struct for each function that a file can set, by the name of its field.
var functions = map[string]reflect.Type{
	"Partition": reflect.TypeFor[requestKey](),
	"Affinity":  reflect.TypeFor[requestKey](),
	"Classify":  reflect.TypeFor[statuses](),
}

// readFunction returns the edit that sets the function at the index path from a struct t, or none after a mistake.
func (e entry) readFunction(t reflect.Type, path []int) []edit {
	value := reflect.New(t).Elem()
	if e.value.Kind == yaml.MappingNode && !e.decodes(value) { // for any other value, check says what to write
		return nil
	}
	f := value.Interface().(function)
	if err := f.check(); err != nil {
		e.fail("%v", err)
		return nil
	}
	e.record(f.String())
	return []edit{func(p *resilienthttp.Policy) {
		field := fieldAt(p, path)
		field.Set(reflect.ValueOf(f.replace(field.Interface())))
	}}
}

// requestKey is the header or cookie that has a request's key. Without it, a request has the empty key.
type requestKey struct{ Header, Cookie string }

func (k requestKey) String() string {
	if k.Cookie != "" {
		return "{cookie: " + k.Cookie + "}"
	}
	return "{header: " + http.CanonicalHeaderKey(k.Header) + "}"
}

func (k requestKey) check() error {
	if (k.Header == "") == (k.Cookie == "") {
		return errors.New("must be either {header: NAME} or {cookie: NAME}")
	}
	if name := k.Header + k.Cookie; !httpguts.ValidHeaderFieldName(name) { // the rule for a cookie is the same
		return fmt.Errorf("%.100q cannot be the name of a header or cookie", name)
	}
	return nil
}

func (k requestKey) replace(any) any {
	switch header := http.CanonicalHeaderKey(k.Header); header {
	case "":
		return func(r *http.Request) string {
			if cookie, err := r.Cookie(k.Cookie); err == nil {
				return cookie.Value
			}
			return ""
		}
	case "Host": // net/http keeps it apart from the others
		return func(r *http.Request) string { return r.Host }
	default:
		return func(r *http.Request) string { return r.Header.Get(header) }
	}
}

// statuses lists the statuses that get a class of their own. Any other result is classed as it was before.
type statuses struct{ Transient, Success []int }

func (s statuses) String() string {
	return fmt.Sprintf("{transient: %s, success: %s}", list(s.Transient), list(s.Success))
}

func list(statuses []int) string { return strings.ReplaceAll(fmt.Sprint(statuses), " ", ", ") }

func (s statuses) check() error {
	if len(s.Transient)+len(s.Success) == 0 {
		return errors.New("must list statuses, as in {transient: [409], success: [500]}")
	}
	for _, status := range slices.Concat(s.Transient, s.Success) {
		if status < 200 || status > 599 {
			return fmt.Errorf("has %d, and a status must be from 200 to 599", status)
		}
		if slices.Contains(s.Transient, status) && slices.Contains(s.Success, status) {
			return fmt.Errorf("has %d both as transient and as a success", status)
		}
	}
	return nil
}

func (s statuses) replace(old any) any {
	next := old.(transport.Classifier)
	if next == nil {
		return next // the code's mistake, for Validate to name
	}
	return func(resp *http.Response, err error) transport.Class {
		switch {
		case err == nil && slices.Contains(s.Transient, resp.StatusCode):
			return transport.Transient
		case err == nil && slices.Contains(s.Success, resp.StatusCode):
			return transport.Success
		}
		return next(resp, err)
	}
}
