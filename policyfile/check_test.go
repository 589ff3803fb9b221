package policyfile_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

func write(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "policies.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestCheckListsEveryMistakeOnceByLine(t *testing.T) {
	path := write(t, `hosts:
  a.test: &twice
    routes: {/x: {retry: {atempts: 2}}}
    timeout: {total: 30}
    limiter: {windows: [{count: 0, per: 0}]}
  b.test: *twice
  c.test:
    balance: {endpoints: "http://a", weights: {"http://b": 1}}
  "*.d.test":
    routes: {"/{a}/b": , /*.png: , "/:a/b": }
  x.d.test:
    routes: {"/a/{b}": }
  default:
    balance: {weights: {"http://b": 1}}
`)
	mistakes, err := policyfile.Check(path)
	require.NoError(t, err)
	want := []string{
		`3: "atempts": unknown key`, `4: "total": is "30"`, `5: "windows": Limiter.Windows[0].Count`, `5: "windows": Limiter.Windows[0].Per`,
		`8: "weights": Balance.Weights["http://b"] is not among`,
		`10: warning: "/*.png": "*.png" matches only that very text`, `10: warning: "/:a/b": it is ignored: "/{a}/b"`,
		`12: "/a/{b}": pattern "/a/{b}" conflicts`, `13: warning: "default": is indented under hosts`, `14: warning: "weights": the file lists no endpoints`,
	}
	require.Len(t, mistakes, len(want))
	for i, m := range mistakes {
		assert.Contains(t, m.String(), path+":"+want[i])
		assert.NotContains(t, m.String(), "\n")
	}

	_, err = policyfile.Load(path)
	assert.Equal(t, 5, strings.Count(err.Error(), path), "Load leaves out the warnings, and what the code may mend")
}

func TestAnErrorListsAtMostTwentyMistakes(t *testing.T) {
	_, err := policyfile.Parse([]byte("default: {" + routeList(50) + "}"))
	require.Error(t, err)
	assert.Equal(t, 20, strings.Count(err.Error(), "unknown key"))
	assert.ErrorContains(t, err, "and 30 more")
}

func TestDefaultUnderHostsOpensAndIsLogged(t *testing.T) {
	var log strings.Builder
	file := parse(t, "hosts:\n  Default:\n    priority: critical")
	require.NoError(t, resilienthttp.New(stub.Status(204), file, logTo(&log)).Reload(file))
	assert.Equal(t, 2, strings.Count(log.String(), `line 2: \"Default\": is indented under hosts`))
}

func TestTheSchemaHasEachKeyThatTheParserAllows(t *testing.T) {
	type object struct {
		Ref        string `json:"$ref"`
		Properties map[string]json.RawMessage
	}
	var schema struct{ Definitions map[string]object }
	require.NoError(t, json.Unmarshal(policyfile.Schema(), &schema))
	var check func(name, place string)
	check = func(name, place string) {
		_, err := policyfile.Parse([]byte(strings.Replace(place, "KEY", "wrong: 1", 1)))
		require.Error(t, err)
		_, allowed, _ := strings.Cut(err.Error(), "must be one of ")
		var keys []string
		for key, raw := range schema.Definitions[name].Properties {
			var child object
			require.NoError(t, json.Unmarshal(raw, &child))
			if name := strings.TrimPrefix(child.Ref, "#/definitions/"); schema.Definitions[name].Properties != nil {
				check(name, strings.Replace(place, "KEY", key+": {KEY}", 1))
			}
			keys = append(keys, key)
		}
		assert.ElementsMatch(t, strings.Split(allowed, ", "), keys, place)
	}
	check("policy", "default: {KEY}")
	check("host", "hosts: {a.test: {KEY}}")
}

func TestTheSchemaSpellsAConstantAsTheManualDoes(t *testing.T) {
	assert.Contains(t, string(policyfile.Schema()), `"put_and_delete"`)
}

func TestShowRefusesOnlyTheFilesThatCheckDoes(t *testing.T) {
	req := httptest.NewRequest(http.MethodGet, "https://a.test/", nil)
	var shown strings.Builder
	require.NoError(t, policyfile.Show(&shown, write(t, "hosts: {a.test: {balance: {weights: {'http://a': 0}}}}"), req))
	assert.Contains(t, shown.String(), "a.test balance.weights")
	assert.Contains(t, shown.String(), "weights:\n      http://a: 0\n", "although their endpoints are left to the code")

	path := write(t, "hosts:\n  '*.test': {routes: {'/{a}/b': }}\n  a.test: {routes: {'/a/{b}': }}")
	assert.ErrorContains(t, policyfile.Show(&shown, path, req), path+": line 3: ")
}
