package main

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// TestMain lets the tests start this binary again, as the shop.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_CHECKOUT") != "" {
		main()
		return
	}
	m.Run()
}

// process is the shop, running as a program of its own.
type process struct {
	*exec.Cmd
	t   *testing.T
	url string
}

func start(t *testing.T, dir string, flags ...string) *process {
	cmd := exec.Command(os.Args[0], append([]string{"-listen", "127.0.0.1:0", "-queue", dir}, flags...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "RUN_CHECKOUT=1"), t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	p := &process{Cmd: cmd, t: t}
	t.Cleanup(p.kill)

	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	p.url = strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
	return p
}

// kill gives the shop no chance to tidy up. It may be called twice.
func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

func (p *process) get(path string) stub.Result {
	return stub.Get(p.t.Context(), http.DefaultTransport, p.url+path)
}

func (p *process) post(key, content string) stub.Result {
	return stub.Do(http.DefaultTransport, stub.Request(p.t.Context(), http.MethodPost, p.url+"/orders", content, "Idempotency-Key", key))
}

func (p *process) order(key, item string) int {
	return p.post(key, fmt.Sprintf(`{"item":%q}`, item)).Status
}

// service answers with a status that the test sets. Like a payment provider, it
// acts once on each key.
type service struct {
	url string

	mu     sync.Mutex
	status int
	silent bool              // it acts, and never answers
	acted  map[string]string // the request body, by key
}

func newService(t *testing.T, status int) *service {
	s := &service{status: status, acted: map[string]string{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	status, silent := s.status, s.silent
	if key := r.Header.Get("Idempotency-Key"); status == http.StatusOK && s.acted[key] == "" {
		s.acted[key] = string(content)
	}
	s.mu.Unlock()
	if silent {
		<-r.Context().Done()
		return
	}
	http.Error(w, http.StatusText(status), status)
}

func (s *service) set(status int, silent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status, s.silent = status, silent
}

func (s *service) actions() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.acted)
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond)
}

func count(dir, pattern string) int {
	files, _ := filepath.Glob(filepath.Join(dir, pattern))
	return len(files)
}

func TestQueuedOrdersSurviveKillsAndAreChargedOnce(t *testing.T) {
	t.Parallel()
	dir, payment := t.TempDir(), newService(t, http.StatusServiceUnavailable)
	want := map[string]string{}
	keys := []string{"a", "../b", `"c"`, "A"}
	for _, key := range keys {
		want[key] = fmt.Sprintf(`{"key":%q,"item":"mug","email":""}`, key)
	}

	shop := start(t, dir, "-payment", payment.url)
	for _, got := range stub.Together(2*len(keys), func(i int) stub.Result { return shop.post(keys[i/2], `{"item":"mug"}`) }) {
		require.Equal(t, http.StatusAccepted, got.Status)
	}
	assert.Equal(t, http.StatusUnprocessableEntity, shop.order("a", "teapot"))
	assert.Equal(t, http.StatusOK, shop.get("/health/ready").Status, "it can still take orders")
	shop.kill()
	require.Empty(t, payment.actions())

	// The worst moment: payment has charged an order, and the shop does not know.
	payment.set(http.StatusOK, true)
	shop = start(t, dir, "-payment", payment.url)
	eventually(t, func() bool { return len(payment.actions()) > 0 })
	shop.kill()
	require.Equal(t, len(keys), count(dir, "*.json"))

	payment.set(http.StatusOK, false)
	start(t, dir, "-payment", payment.url)
	eventually(t, func() bool { return count(dir, "*") == 0 })
	assert.Equal(t, want, payment.actions())
}

func TestAQueuedOrderIsSentWhenPaymentIsBack(t *testing.T) {
	t.Parallel()
	dir, payment, email := t.TempDir(), newService(t, http.StatusServiceUnavailable), newService(t, http.StatusOK)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "0-damaged.json"), []byte("{"), 0o600))
	shop := start(t, dir, "-payment", payment.url, "-email", email.url)

	require.Equal(t, http.StatusAccepted, shop.order("a", "mug"))
	payment.set(http.StatusOK, false)

	eventually(t, func() bool { return email.actions()["a"] != "" })
	assert.Contains(t, payment.actions(), "a")
}

func TestADeclinedOrderIsRefusedOrSetAside(t *testing.T) {
	t.Parallel()
	dir, payment := t.TempDir(), newService(t, http.StatusPaymentRequired)
	shop := start(t, dir, "-payment", payment.url)
	assert.Equal(t, http.StatusPaymentRequired, shop.order("a", "mug"))

	payment.set(http.StatusUnauthorized, false) // our fault, not the order's
	require.Equal(t, http.StatusAccepted, shop.order("b", "mug"))
	payment.set(http.StatusPaymentRequired, false)

	eventually(t, func() bool { return count(dir, "*.declined") == 1 })
	assert.Zero(t, count(dir, "*.json"))
}

func TestNoOrderIsAcceptedThatCannotBeKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shop := start(t, dir, "-payment", newService(t, http.StatusUnauthorized).url)
	for key, content := range map[string]string{"": `{"item":"mug"}`, "caf\xe9": `{"item":"mug"}`, "a": `{}`, "b": `{"item":`} {
		assert.Equal(t, http.StatusBadRequest, shop.post(key, content).Status, "%q %s", key, content)
	}

	require.NoError(t, os.Remove(dir))
	assert.Equal(t, http.StatusServiceUnavailable, shop.order("c", "mug"))
	assert.Contains(t, shop.get("/health/ready").Content, `"queue":"failed"`)
}

func TestTheShopSellsWhileAllButPaymentIsDown(t *testing.T) {
	t.Parallel()
	search, recommendations := newService(t, http.StatusOK), newService(t, http.StatusOK)
	down := func() string { return newService(t, http.StatusServiceUnavailable).url }
	shop := start(t, t.TempDir(), "-search", search.url+"/", "-recommendations", recommendations.url, "-email", down(), "-analytics", down())
	require.Equal(t, "OK\n", shop.get("/search?q=mug").Content)
	require.Equal(t, "OK\n", shop.get("/recommendations").Content)

	search.set(http.StatusServiceUnavailable, false)
	recommendations.set(http.StatusServiceUnavailable, false)

	assert.Equal(t, "OK\n", shop.get("/search?q=mug").Content)
	assert.Equal(t, http.StatusServiceUnavailable, shop.get("/search?q=new").Status)
	assert.Contains(t, shop.get("/recommendations").Content, "gift card")
	assert.Equal(t, http.StatusCreated, shop.order("a", "mug"))
	scraped := shop.get("/metrics").Content
	assert.Regexp(t, `calls_total.*code="200".*outcome="stale"} 1`, scraped)
	assert.Regexp(t, `calls_total.*code="204".*method="POST",outcome="fallback"} 1`, scraped)
}

func TestASignalDrainsTheShop(t *testing.T) {
	t.Parallel()
	patient, prompt := start(t, t.TempDir(), "-grace", "1h"), start(t, t.TempDir())

	require.NoError(t, patient.Process.Signal(syscall.SIGTERM))
	eventually(t, func() bool { return strings.Contains(patient.get("/health/ready").Content, "draining") })
	assert.Equal(t, http.StatusCreated, patient.order("a", "mug"))

	require.NoError(t, prompt.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, prompt.Wait())
}

func TestTheShopFollowsItsPolicyFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "policies.yaml")
	require.NoError(t, os.WriteFile(path, builtIn, 0o600))
	shop := start(t, t.TempDir(), "-policies", path)
	assert.Equal(t, http.StatusOK, shop.get("/search?q=mug").Status)

	require.NoError(t, os.WriteFile(path, []byte("hosts: {search: {bulkhead: {max_concurrent: 7}}}"), 0o600))
	eventually(t, func() bool {
		return strings.Contains(shop.get("/metrics").Content, `bulkhead_slots{client="default",host="search"} 7`)
	})
}
