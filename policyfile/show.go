package policyfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/setting"
)

// Show writes, as YAML, the policy that the file at path alone would give req: the host and route that
// req matches, the lines of the file that take effect, and every value. It sends nothing.
// It fails if [Check] finds a mistake that is more than a warning.
func Show(w io.Writer, path string, req *http.Request) error {
	f, err := readAlone(path)
	if err != nil {
		return err
	}
	if err := f.err(); err != nil {
		return err
	}
	match := resilienthttp.New(nil, f.checkingWeights()...).Match(req)
	shown := struct {
		Host, Route string
		Lines       []string
		Policy      any
	}{Host: cmp.Or(match.Host, "none"), Route: cmp.Or(match.Route, "none")}
	for _, key := range f.inEffect(match.From) {
		e, value := f.entries[key], f.Values[key]
		shown.Lines = append(shown.Lines, fmt.Sprintf("%s:%d %v = %s", path, e.line, key, value))
		if key.Field == weightsField && value != setting.Automatic { // checkWeights deletes those that have no endpoints
			e.decode(reflect.ValueOf(&match.Policy.Balance.Weights).Elem())
		}
	}
	data, err := json.Marshal(match.Policy)
	if err == nil {
		err = yaml.Unmarshal(data, &shown.Policy)
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return cmp.Or(err, encoder.Encode(shown), encoder.Close())
}

// inEffect returns the keys of the given policies, less those that a later policy overrides.
// A classify key adds to the earlier ones, unless it is automatic.
func (f *file) inEffect(policies []string) (keys []setting.Key) {
	all := slices.SortedFunc(maps.Keys(f.entries), func(a, b setting.Key) int {
		return cmp.Or(f.entries[a].line-f.entries[b].line, cmp.Compare(a.Field, b.Field))
	})
	for _, policy := range policies {
		for _, key := range all {
			if key.Policy != policy || key.Field == "" {
				continue
			}
			if addsUp := key.Field == "classify" && f.Values[key] != setting.Automatic; !addsUp {
				keys = slices.DeleteFunc(keys, func(earlier setting.Key) bool { return earlier.Field == key.Field })
			}
			keys = append(keys, key)
		}
	}
	return keys
}
