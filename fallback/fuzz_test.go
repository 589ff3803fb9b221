package fallback_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// FuzzCacheControl checks that nothing written around a prohibition can hide it.
func FuzzCacheControl(f *testing.F) {
	f.Add("max-age=abc", "private")
	f.Add(`ext="open`, `stale-if-error=99999999999999999999`)
	f.Add("=;=", `"`)
	f.Fuzz(func(t *testing.T, before, after string) {
		r := newRig()
		for _, prohibition := range []string{"No-Store", " no-cache", "must-revalidate ", "max-age=0,stale-if-error=0"} {
			r.get(stub.Status(200, "Cache-Control", before+","+prohibition+","+after), stub.URL)
			require.False(t, r.covers(stub.URL), prohibition)
		}
	})
}

// FuzzKey checks that an answer is served to a request only if it equals the one that was answered.
func FuzzKey(f *testing.F) {
	f.Add("/a", "q", "one", "two", "/a", "q", "one", "two")
	f.Add("/a", "q", "one", "two", "/a", "q", "onet", "wo")
	f.Add("/a?q", "", "one", "", "/a", "q", "one", "")
	f.Add("/a", "", "one\x08X-Tenant\x01\x03two", "", "/a", "", "one", "two")
	f.Fuzz(func(t *testing.T, path1, query1, token1, tenant1, path2, query2, token2, tenant2 string) {
		r := newRig()
		send := func(reply stub.Func, path, query, token, tenant string) bool {
			req := &http.Request{URL: &url.URL{Scheme: "https", Host: "api.test", Path: path, RawQuery: query}, Header: http.Header{}}
			req.Header.Set("Authorization", token)
			if tenant != "" {
				req.Header.Set("X-Tenant", tenant)
			}
			r.host.Play(reply)
			return fallback.IsStale(stub.Do(r, req).Resp)
		}
		send(stub.Status(200), path1, query1, token1, tenant1)
		stored := send(unavailable, path1, query1, token1, tenant1) // not so for a health endpoint
		same := [...]string{path1, query1, token1, tenant1} == [...]string{path2, query2, token2, tenant2}
		require.Equal(t, stored && same, send(unavailable, path2, query2, token2, tenant2))
	})
}
