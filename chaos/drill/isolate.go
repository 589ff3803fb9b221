package drill

import (
	"net/http"
	"reflect"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/fallback"
)

// standInStatus marks the answer of the stand-in for a Responder.
const standInStatus = http.StatusNonAuthoritativeInfo

// isolatedPolicies returns the policies of opts by pattern, less all that could reach the
// network or have side effects: the user's functions but Classify, fleet stores and endpoints.
func isolatedPolicies(opts []resilienthttp.Option) map[string]resilienthttp.Policy {
	policies := resilienthttp.New(healthyHost{}, opts...).Policies()
	for pattern, given := range policies {
		p := given
		keepOnlyValues(reflect.ValueOf(&p).Elem())
		p.Classify, p.Balance = given.Classify, balance.DefaultConfig() // faults strike a host by its name
		if given.Fallback.Respond != nil {
			p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response {
				return &http.Response{StatusCode: standInStatus}
			}
		}
		policies[pattern] = p
	}
	return policies
}

// keepOnlyValues clears each field through which a user's code could be reached.
// It goes by kind and not by name, so that it covers any field of Policy.
func keepOnlyValues(v reflect.Value) {
	switch v.Kind() {
	case reflect.Func, reflect.Interface, reflect.Pointer, reflect.Chan:
		v.SetZero()
	case reflect.Struct:
		for _, field := range v.Fields() {
			keepOnlyValues(field)
		}
	}
}
