package interop

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const fileServerConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server {
		listen %s;
		ssl_certificate %[2]s;
		ssl_certificate_key %[2]s;
		root %s;
		location /zipped { alias %[3]s/file; gzip on; gzip_types *; }
	}
}`

// download is a file that nginx serves, behind a link that cuts each connection after 300 kB.
type download struct {
	*link
	rt      http.RoundTripper
	events  stub.Events
	path    string
	content []byte
}

func overEachCutLink(t *testing.T, test func(t *testing.T, d *download)) {
	nginx := program.Find(t, "nginx", "nginx-light")
	t.Parallel()
	for _, p := range []struct{ name, scheme, listen string }{{"HTTP1", "http", ""}, {"HTTP2", "https", " ssl http2"}} {
		t.Run(p.name, func(t *testing.T) {
			d, trusted, behind := &download{content: make([]byte, 2<<20)}, serveHTTP2(t, nil), program.FreeAddr(t)
			_, _ = rand.NewChaCha8([32]byte{}).Read(d.content)
			d.path = writeFile(t, "file", d.content)
			require.NoError(t, os.Chtimes(d.path, time.Time{}, time.Now().Add(-time.Hour)))
			config := writeFile(t, "nginx.conf", fmt.Appendf(nil, fileServerConfig, behind+p.listen, certificateFile(t, trusted), filepath.Dir(d.path)))
			program.Start(t, behind, nginx, "-e", "stderr", "-p", filepath.Dir(config), "-c", config)

			d.link = linkTo(t, p.scheme, behind)
			d.poison("limit_data", `"bytes": 300000`)
			d.rt = newTransport(t, trusted, resilienthttp.WithObserver(&d.events))
			test(t, d)
		})
	}
}

func TestADownloadFromNginxOutlastsALinkThatKeepsCuttingIt(t *testing.T) {
	overEachCutLink(t, func(t *testing.T, d *download) {
		got := stub.Get(t.Context(), d.rt, d.url+"/file")
		require.NoError(t, got.Err)
		assert.Equal(t, sha256.Sum256(d.content), sha256.Sum256([]byte(got.Content)))
		assert.GreaterOrEqual(t, len(d.events.Of(transport.KindResume)), 6)
		assert.Error(t, stub.Get(t.Context(), d.rt, d.url+"/zipped").Err, "what nginx compresses on the fly has no ranges")
	})
}

func TestAFileThatChangesMidwayIsNeverSpliced(t *testing.T) {
	overEachCutLink(t, func(t *testing.T, d *download) {
		resp, err := d.rt.RoundTrip(stub.Request(t.Context(), http.MethodGet, d.url+"/file", ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		require.NoError(t, os.Rename(writeFile(t, "new", make([]byte, len(d.content))), d.path))
		got, err := io.ReadAll(resp.Body)
		assert.Error(t, err)
		assert.True(t, bytes.HasPrefix(d.content, got))
		assert.Equal(t, []transport.Reason{transport.ReasonChanged}, d.events.Reasons(transport.KindResume))
	})
}

// Nginx makes its ETag from a file's size and the second of its last change.
func TestAFileThatIsRewrittenUnderItsETagIsNeverSpliced(t *testing.T) {
	t.Parallel()
	t.Run("in the second that it was served, and only past the cut", func(t *testing.T) {
		overEachCutLink(t, func(t *testing.T, d *download) {
			for { // until the answer comes within the file's second
				now := time.Now()
				resp := d.beginAt(t, now)
				if resp.Header.Get("Date") == resp.Header.Get("Last-Modified") {
					d.rewriteAndRead(t, resp, 1<<20, now)
					return
				}
				resp.Body.Close()
			}
		})
	})
	t.Run("by a copy that keeps its date", func(t *testing.T) {
		overEachCutLink(t, func(t *testing.T, d *download) {
			old := time.Now().Add(-time.Hour)
			d.rewriteAndRead(t, d.beginAt(t, old), 0, old)
		})
	})
}

// beginAt dates the file, and begins to download it.
func (d *download) beginAt(t *testing.T, modified time.Time) *http.Response {
	require.NoError(t, os.Chtimes(d.path, time.Time{}, modified))
	resp, err := d.rt.RoundTrip(stub.Request(t.Context(), http.MethodGet, d.url+"/file", ""))
	require.NoError(t, err)
	return resp
}

// rewriteAndRead zeroes the file from an offset on. The download must then fail, with old bytes alone.
func (d *download) rewriteAndRead(t *testing.T, resp *http.Response, from int, modified time.Time) {
	defer resp.Body.Close()
	changed := bytes.Clone(d.content)
	clear(changed[from:])
	path := writeFile(t, "new", changed)
	require.NoError(t, os.Chtimes(path, time.Time{}, modified))
	require.NoError(t, os.Rename(path, d.path))
	got, err := io.ReadAll(resp.Body)
	assert.Error(t, err)
	assert.True(t, bytes.HasPrefix(d.content, got), "old and new bytes were joined")
}
