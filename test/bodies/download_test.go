package bodies

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var hugeSize = flag.Int64("size", 64<<20, "bytes in the download that is cut ten times")

// noise has a prime length, so that a part which is put in the wrong place shows.
var noise = func() []byte {
	b := make([]byte, 1_000_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// file is one version of an endless file.
type file int64

func (f file) ReadAt(p []byte, at int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], noise[(at+int64(f)+int64(n))%int64(len(noise)):])
	}
	return n, nil
}

func (f file) serve(w http.ResponseWriter, r *http.Request, size int64) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("ETag", fmt.Sprintf(`"%d"`, f))
	http.ServeContent(w, r, "", time.Time{}, io.NewSectionReader(f, 0, size))
}

// cutter aborts a response after so many bytes of its body.
type cutter struct {
	http.ResponseWriter
	left int64
}

func (c *cutter) Write(p []byte) (int, error) {
	if int64(len(p)) > c.left {
		_, _ = c.ResponseWriter.Write(p[:c.left])
		c.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	c.left -= int64(len(p))
	return c.ResponseWriter.Write(p)
}

// origin serves a file, and cuts each response after the next number of bytes in cuts.
type origin struct {
	mu       sync.Mutex
	size     int64
	cuts     []int64
	changeAt int // the first request that gets a new version, counting from 1; or 0
	requests int
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	version, size := file(0), o.size
	if o.requests++; o.changeAt > 0 && o.requests >= o.changeAt {
		version = 1
	}
	if o.requests <= len(o.cuts) {
		w = &cutter{w, o.cuts[o.requests-1]}
	}
	o.mu.Unlock()
	version.serve(w, r, size)
}

func start(tb testing.TB, h http.Handler, http2 bool) *httptest.Server {
	s := httptest.NewUnstartedServer(h)
	if s.EnableHTTP2 = http2; http2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	tb.Cleanup(s.Close)
	return s
}

func TestRandomCutsNeverSpliceOrDoubleBytes(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		o, random, whole := new(origin), rand.New(rand.NewPCG(1, 2)), 0
		s := start(t, o, http2)
		for round := range 100 {
			o.mu.Lock()
			o.size, o.cuts, o.changeAt, o.requests = 2+random.Int64N(1<<random.IntN(19)), nil, 2*random.IntN(2)*random.IntN(3), 0
			for range random.IntN(6) {
				o.cuts = append(o.cuts, 513+random.Int64N(o.size/2)) // past the overlap
			}
			length, changes := o.size, o.changeAt > 0
			o.mu.Unlock()
			rt := resilienthttp.New(s.Client().Transport, resilienthttp.WithDefault(func(p *policy) { p.Retry.BaseDelay = 0 }))
			got := stub.Get(t.Context(), rt, s.URL)
			if got.Err == nil {
				require.Len(t, got.Content, int(length), "round %d", round)
				whole++
			} else {
				require.True(t, changes, "round %d: %v", round, got.Err)
			}
			want := make([]byte, len(got.Content))
			_, _ = file(0).ReadAt(want, 0)
			require.Equal(t, sha256.Sum256(want), sha256.Sum256([]byte(got.Content)), "round %d", round)
		}
		assert.Less(t, whole, 100, "some files changed midway")
	}
}

// heapWatch is a writer that keeps the peak of the heap.
type heapWatch struct{ writes, peak uint64 }

func (h *heapWatch) Write(p []byte) (int, error) {
	if h.writes++; h.writes%256 == 0 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		h.peak = max(h.peak, m.HeapAlloc)
	}
	return len(p), nil
}

func TestAHugeDownloadCutTenTimesArrivesWholeInFlatMemory(t *testing.T) {
	o := &origin{size: *hugeSize}
	for range 10 {
		o.cuts = append(o.cuts, o.size/11)
	}
	runtime.GC()
	resp, err := resilienthttp.NewClient().Get(start(t, o, false).URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	got, want, heap := crc32.NewIEEE(), crc32.NewIEEE(), new(heapWatch)
	_, err = io.Copy(io.MultiWriter(got, heap), resp.Body)
	require.NoError(t, err)
	_, _ = io.Copy(want, io.NewSectionReader(file(0), 0, o.size))
	assert.Equal(t, want.Sum32(), got.Sum32())
	assert.Equal(t, 11, o.requests)
	assert.Less(t, heap.peak, uint64(24<<20))
	t.Logf("peak heap: %.1f MiB", float64(heap.peak)/(1<<20))
}

// BenchmarkUncutDownload takes turns between a bare transport and the stack over it, so that both meet
// the same noise. It reports the median of the rounds' ratios.
func BenchmarkUncutDownload(b *testing.B) {
	s := start(b, &origin{size: 100 << 20}, false)
	clients := [2]*http.Client{s.Client(), {Transport: resilienthttp.New(s.Client().Transport)}}
	var ratios []float64
	for b.Loop() {
		var took [2]time.Duration
		for _, i := range rand.Perm(2) {
			began := time.Now()
			resp, err := clients[i].Get(s.URL)
			require.NoError(b, err)
			_, err = io.Copy(io.Discard, resp.Body)
			require.NoError(b, err)
			resp.Body.Close()
			took[i] = time.Since(began)
		}
		ratios = append(ratios, float64(took[1])/float64(took[0]))
	}
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], "ours/bare")
}
