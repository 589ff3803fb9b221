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
		location /dated { alias %[3]s/file; etag off; }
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
		for _, c := range []struct {
			path, span string
			want       []byte
		}{{"/file", "", d.content}, {"/dated", "", d.content}, {"/file", "bytes=1000-999999", d.content[1000:1_000_000]}} {
			var header []string
			if c.span != "" {
				header = []string{"Range", c.span}
			}
			got := stub.Get(t.Context(), d.rt, d.url+c.path, header...)
			require.NoError(t, got.Err, c.path)
			assert.Equal(t, sha256.Sum256(c.want), sha256.Sum256([]byte(got.Content)), c.path)
		}
		assert.GreaterOrEqual(t, len(d.events.Of(transport.KindResume)), 15)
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
