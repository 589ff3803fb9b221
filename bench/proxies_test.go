package bench

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
)

const healthPath = "/health"

// Both proxies use least connections, pooled connections, three tries and a read
// timeout of 300 ms, and leave a replica at its first failure. Each replica is listed
// again as a backup that is never marked down, or a fault in all would leave them none.
// Like us, neither resends a POST that a replica has received. Against a quick 429 they take the
// replicas in turn. For streams they are told how much room each has, and get a long read timeout.
const nginxConfig = `
daemon off;
pid nginx.pid;
error_log stderr crit;
events { worker_connections 4096; }
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	upstream app {
		{{if not .RoundRobin}}least_conn;{{end}}
		{{range .Replicas}}server {{.}} max_conns={{$.Room}} max_fails=1 fail_timeout=5s; server {{.}} backup max_fails=0;
		{{end}}
		keepalive 512;
		keepalive_requests 1000000;
	}
	server {
		listen {{.Listen}}{{if .Cert}} ssl http2; ssl_certificate {{.Cert}}; ssl_certificate_key {{.Cert}}{{end}};
		keepalive_requests 1000000;
		location / {
			proxy_pass http{{if .Cert}}s{{end}}://app;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_connect_timeout 300ms;
			proxy_read_timeout {{if .Room}}30s{{else}}300ms{{end}};
			proxy_next_upstream error timeout http_502 http_503 http_504;
			proxy_next_upstream_tries 3;
		}
	}
}
`

// HAProxy also checks each replica's health every 500 ms. A check is cut on time
// only if the connect timeout is as short as its own.
const haproxyConfig = `
global
	maxconn 2000
	nbthread 1
defaults
	mode http
	timeout client 30s
	timeout connect 80ms
	timeout server {{if .Room}}30s{{else}}300ms{{end}}
	timeout check 80ms
listen app
	bind {{.Listen}}{{if .Cert}} ssl crt {{.Cert}} alpn h2{{end}}
	balance {{if .RoundRobin}}roundrobin{{else}}leastconn{{end}}
	http-reuse always
	retries 2
	retry-on all-retryable-errors
	option redispatch 1
	option allbackups
	http-request disable-l7-retry if METH_POST
	option httpchk GET ` + healthPath + `
	{{if .Cert}}default-server ssl verify none alpn h2 check-alpn http/1.1{{end}}
	{{range $i, $addr := .Replicas}}server s{{$i}} {{$addr}} maxconn {{$.Room}} check inter 500ms fall 1 rise 2 observe layer7 error-limit 1 on-error mark-down
	server b{{$i}} {{$addr}} backup
	{{end}}
`

func behindNginx(t *testing.T, set *replicas.Set, c replicaCase, http2 bool) (http.RoundTripper, string) {
	return behind(t, set, c, http2, nginxConfig, program.Find(t, "nginx", "nginx-light"), "-p", ".", "-e", "stderr", "-c")
}

func behindHAProxy(t *testing.T, set *replicas.Set, c replicaCase, http2 bool) (http.RoundTripper, string) {
	return behind(t, set, c, http2, haproxyConfig, program.Find(t, "haproxy", "haproxy"), "-db", "-f")
}

// behind starts a proxy whose last argument is its configuration file, and returns a plain client with a large pool.
func behind(t *testing.T, set *replicas.Set, c replicaCase, http2 bool, config, path string, args ...string) (http.RoundTripper, string) {
	save := func(name string, content []byte) string {
		file := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(file, content, 0o600))
		return file
	}
	values := struct {
		Listen, Cert string
		Replicas     []string
		RoundRobin   bool
		Room         int // 0 is no limit, for both proxies
	}{Listen: program.FreeAddr(t), RoundRobin: c.roundRobin, Room: c.room}
	for i := range set.Addrs {
		values.Replicas = append(values.Replicas, set.Addr(i))
	}
	if http2 {
		key, err := x509.MarshalPKCS8PrivateKey(set.Certificate().PrivateKey)
		require.NoError(t, err)
		values.Cert = save("cert.pem", append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: set.Certificate().Certificate[0]}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
	}
	var text strings.Builder
	require.NoError(t, template.Must(template.New("").Parse(config)).Execute(&text, values))
	program.Start(t, values.Listen, path, append(args, save("proxy.conf", []byte(text.String())))...)

	client := set.Transport()
	client.MaxIdleConnsPerHost = 512
	scheme, _, _ := strings.Cut(set.URL, ":")
	return client, fmt.Sprintf("%s://%s", scheme, values.Listen)
}
