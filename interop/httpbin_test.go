package interop

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"strings"
	"testing"

	"github.com/mccutchen/go-httpbin/v2/httpbin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestHTTPBinAnswersAsItDoesToAPlainClient(t *testing.T) {
	t.Parallel()
	bin := httpbin.New()
	http1, http2 := serve(t, bin.ServeHTTP), serveHTTP2(t, bin)
	for _, call := range []string{
		"GET /anything?a=1&a=2", "HEAD /get", "POST /post", "PUT /put", "PATCH /patch", "DELETE /delete", "OPTIONS /get",
		"GET /gzip", "GET /deflate", "GET /encoding/utf8", "GET /image/png", "GET /bytes/70000?seed=1", "GET /range/1000",
		"GET /stream/20", "GET /stream-bytes/70000?seed=1&chunk_size=999", "GET /drip?duration=0.2&numbytes=4&delay=0",
		"GET /trailers?Checksum=abc", "GET /response-headers?Vary=*", "GET /cache/60", "GET /etag/a", "GET /delay/0.1",
		"GET /redirect/3", "GET /absolute-redirect/2", "POST /redirect-to?url=/post&status_code=307", "GET /cookies/set?a=b",
		"GET /basic-auth/ann/secret", "GET /bearer",
		"GET /status/204", "GET /status/304", "GET /status/418", "GET /status/429", "GET /status/503", "POST /status/500",
	} {
		t.Run(call, func(t *testing.T) {
			assert.Equal(t, transcript(t, http1.Client().Transport, http1.URL, call), transcript(t, newTransport(t, http1), http1.URL, call))
			assert.Equal(t, transcript(t, http2.Client().Transport, http2.URL, call), transcript(t, newTransport(t, http2), http2.URL, call))
		})
	}
}

// transcript makes call, given as a method and a path, and writes out the response.
func transcript(t *testing.T, rt http.RoundTripper, base, call string) string {
	method, path, _ := strings.Cut(call, " ")
	content := ""
	if method[0] == 'P' {
		content = `{"item": "é"}`
	}
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	resp, err := (&http.Client{Transport: rt, Jar: jar}).Do(stub.Request(t.Context(), method, base+path, content, "Content-Type", "application/json"))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.NotEqual(t, http.StatusNotFound, resp.StatusCode)

	out := bytes.NewBufferString(resp.Proto + " " + resp.Status + " " + resp.Request.URL.String() + "\n")
	require.NoError(t, resp.Header.WriteSubset(out, map[string]bool{"Date": true, "Last-Modified": true, "Server-Timing": true, "Content-Length": true}))
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	out.Write(clientAddress.ReplaceAll(body, nil))
	require.NoError(t, resp.Trailer.Write(out))
	return out.String()
}

var clientAddress = regexp.MustCompile(`"origin": ?"[^"]*"`)
