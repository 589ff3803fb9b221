package resilienthttp

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/setting"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
	"github.com/resilienthttp/resilienthttp/timeout"
)

// MarshalJSON writes p as a policy file would have it, and so without its functions.
// A value that the library chooses is "automatic", and then in brackets what that means.
func (p Policy) MarshalJSON() ([]byte, error) {
	return json.Marshal(plain(reflect.ValueOf(&p).Elem(), p.automatic(0)))
}

// MarshalJSON writes h with keys and values like those of a policy. An automatic
// bulkhead limit shows what it is now.
func (h HostState) MarshalJSON() ([]byte, error) {
	automatic := h.Policy.automatic(h.Slots)
	for i := range h.Routes {
		maps.Copy(automatic, h.Routes[i].Policy.automatic(h.Routes[i].Slots))
	}
	all := plain(reflect.ValueOf(&h).Elem(), automatic).(map[string]any)
	maps.Copy(all, all["host_status"].(map[string]any))
	delete(all, "host_status")
	return json.Marshal(all)
}

// automatic describes the fields of p that are automatic, by their addresses. Slots is the present limit, if known.
func (p *Policy) automatic(slots int) map[any]string {
	is := map[any]string{}
	note := func(field any, automatic bool, meaning string) {
		if automatic {
			is[field] = setting.Automatic + " (" + meaning + ")"
		}
	}
	least := timelimit.Least(p.Timeout.Attempt, p.longestWait())
	note(&p.Timeout.Total, p.Timeout.Total == 0,
		fmt.Sprintf("the caller's deadline, or from %v for a read to %v for a write", least, max(least, timelimit.Long)))
	note(&p.Timeout.BodyIdle, p.Timeout.BodyIdle == timeout.AutomaticIdle, timelimit.Short.String()+", or longer for a quiet stream")
	note(&p.Limiter.Burst, p.Limiter.Burst == 0, "one second's worth")
	note(&p.Limiter.Fleet.LocalShare, p.Limiter.Fleet.LocalShare == 0, "a quarter")
	note(&p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxConcurrent == 0, "10,000, until losses lower it")
	note(&p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxConcurrent == 0 && slots > 0, fmt.Sprintf("now %d", slots))
	note(&p.Breaker.Failures, p.Breaker.Failures == 0, "5, once nothing succeeds")
	note(&p.Breaker.FailureRatio, p.Breaker.FailureRatio == 0, "half, if any of the breaker's numbers is set")
	note(&p.Breaker.Cooldown, p.Breaker.Cooldown == 0, "grows with the outage")
	note(&p.Retry.Hedge.Delay, p.Retry.Hedge.Delay == 0, "by recent answers")
	note(&p.Fallback.MaxStale, p.Fallback.MaxStale == fallback.AsServerAllows, "as the server allows")
	return is
}

// plain returns the addressable v as maps, slices and scalars.
func plain(v reflect.Value, automatic map[any]string) any {
	if text, ok := automatic[v.Addr().Interface()]; ok {
		return text
	}
	switch value := v.Interface().(type) {
	case time.Time:
		if value.IsZero() {
			return nil
		}
		return value
	case fmt.Stringer:
		if value == time.Duration(0) {
			return "0"
		}
		return value.String()
	}
	switch v.Kind() {
	case reflect.Struct:
		fields := map[string]any{}
		for key, field := range setting.Fields(v) {
			fields[key] = plain(field, automatic)
		}
		return fields
	case reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = plain(v.Index(i), automatic)
		}
		return items
	case reflect.Map:
		if v.IsNil() {
			return struct{}{}
		}
	}
	return v.Interface()
}
