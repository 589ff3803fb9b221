package routetree_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/routetree"
)

func TestMatchesAndFindsConflictsAsAServeMuxDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	path := func(segments ...string) (path string) {
		for i := range random.IntN(4) {
			path += "/" + strings.ReplaceAll(pick(segments...), "#", fmt.Sprint(i))
		}
		return path
	}
	matched := 0
	for range 300 {
		tree, mux, added := new(routetree.Tree[string]), http.NewServeMux(), map[string]bool{}
		for range 12 {
			text := pick("", "GET ", "HEAD ", "POST ") + path("a", "b", "a%2Fb", "{x#}") + pick("/a", "/{y}", "/", "/{$}", "/{rest...}")
			pattern := parse(t, text)
			if random.IntN(3) == 0 {
				_ = tree.Extend().Add(pattern, new("of another tree"))
				tree = tree.Extend()
				continue
			}
			register := func() { mux.Handle(text, http.NewServeMux()) }
			if tree.Add(pattern, &text) != nil {
				require.Panics(t, register, text)
			} else if !added[text] {
				require.NotPanics(t, register, text)
				added[text] = true
			}
		}
		for range 40 {
			req := httptest.NewRequest(pick("GET", "HEAD", "POST", "PUT"), path("a", "b", "%61", "a%2Fb", "c")+pick("/", "/a", "/c"), nil)
			handler, want := mux.Handler(req)
			if _, ours := handler.(*http.ServeMux); !ours && want != "" {
				continue // a redirect
			}
			got := ""
			if value := tree.Match(req); value != nil {
				got, matched = *value, matched+1
			}
			require.Equal(t, want, got, "%s %s", req.Method, req.URL)
		}
	}
	assert.Greater(t, matched, 3000)
}

func TestMatchingAllocatesNothing(t *testing.T) {
	var tree routetree.Tree[bool]
	pattern := parse(t, "GET /v1/items/{id}")
	require.NoError(t, tree.Add(pattern, new(true)))
	for _, path := range []string{"/v1/items/1", "/v1/other"} {
		req := httptest.NewRequest(http.MethodGet, path, nil)
		assert.Zero(t, testing.AllocsPerRun(100, func() { tree.Match(req) }), path)
	}
}

func TestAnUncleanPathDoesNotEscapeItsRoute(t *testing.T) {
	var tree routetree.Tree[bool]
	pattern := parse(t, "/export/{id}")
	require.NoError(t, tree.Add(pattern, new(true)))
	for _, path := range []string{"//export/1", "/a/../export/./1", "/../../export//1", "/%65xport/1"} {
		assert.NotNil(t, tree.Match(httptest.NewRequest(http.MethodGet, "http://api.test"+path, nil)), path)
	}
}

func parse(t *testing.T, text string) routetree.Pattern {
	t.Helper()
	patterns, err := routetree.Parse(text)
	require.NoError(t, err)
	require.Len(t, patterns, 1)
	return patterns[0]
}
