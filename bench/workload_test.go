package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// A workload describes the calls to time. Unless it says otherwise, one caller
// sends three headers to one URL in memory, and reads in pieces of 32 KiB.
type workload struct {
	wire             wire
	upload, download int // bytes; with an upload the call is a POST
	piece            int
	headers          int
	callers          int
	hosts            int
	deadline         bool // the context has one, 10 s away
	distinct         bool // no URL comes twice
	warmup           int  // calls before the timing starts

	target  string                                // path and query, if not the usual
	tenants int                                   // how many values of X-Tenant take turns
	answer  http.Header                           // more headers for the answer in memory
	within  func(context.Context) context.Context // changes the context of each call
}

// A runner makes n calls.
type runner func(n int)

// A rig is a workload's wire and buffers. Contenders that are compared share one,
// because two connections to the same server can differ in speed by half.
type rig struct {
	workload
	base   http.RoundTripper
	first  *http.Request
	pieces [][]byte // a read buffer for each caller
}

func (w workload) rig(tb testing.TB) rig {
	base, origin := w.serve(tb)
	method, body := http.MethodGet, io.Reader(nil)
	if w.upload > 0 {
		method, body = http.MethodPost, bytes.NewReader(content(w.upload))
	}
	first, err := http.NewRequest(method, origin+cmp.Or(w.target, "/items/1"), body)
	require.NoError(tb, err)
	first.Header = http.Header{"Accept": {"application/json"}, "Authorization": {"Bearer 0123456789abcdef"}, "User-Agent": {"bench"}}
	for i := len(first.Header); i < w.headers; i++ {
		first.Header.Set(fmt.Sprint("X-Field-", i), "a value of ordinary length")
	}
	pieces := make([][]byte, cmp.Or(w.callers, 1))
	for i := range pieces {
		pieces[i] = make([]byte, cmp.Or(w.piece, 32*kib))
	}
	return rig{w, base, first, pieces}
}

// start builds the contender on the rig, and warms it up.
func (r rig) start(tb testing.TB, c sim.Contender) runner {
	client := c(r.base)
	tb.Cleanup((&http.Client{Transport: client}).CloseIdleConnections)
	var serial atomic.Int64
	call := func(caller int) error { return r.call(client, &serial, r.pieces[caller]) }

	for start := time.Now(); r.wire == broken && errors.Is(call(0), errBroken); {
		if time.Since(start) > time.Minute {
			tb.Fatal("no call was ever refused")
		}
	}
	run := func(n int) {
		var wg sync.WaitGroup
		for i := range r.pieces {
			wg.Go(func() {
				for range (n + i) / len(r.pieces) {
					if err := call(i); (err != nil) != (r.wire == broken) {
						tb.Errorf("a call ended unlike its workload, with error %v", err)
						return
					}
				}
			})
		}
		wg.Wait()
	}
	run(max(r.warmup, r.hosts, len(r.pieces)))
	return run
}

// call makes one call and reads its answer.
func (r rig) call(client http.RoundTripper, serial *atomic.Int64, piece []byte) error {
	ctx, cancel := r.context()
	defer cancel()
	if r.within != nil {
		ctx = r.within(ctx)
	}
	resp, err := client.RoundTrip(r.vary(r.first.WithContext(ctx), serial))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var total, n int
	for ; err == nil; total += n {
		n, err = resp.Body.Read(piece)
	}
	if resp.StatusCode != http.StatusOK || total != r.download {
		return fmt.Errorf("status %d and %d bytes: %w", resp.StatusCode, total, err)
	}
	return nil
}

func (w workload) context() (context.Context, context.CancelFunc) {
	if w.deadline {
		return context.WithTimeout(context.Background(), 10*time.Second)
	}
	return context.WithCancel(context.Background())
}

// vary gives a copy of the first request its own body and URL, where it needs them.
func (w workload) vary(req *http.Request, serial *atomic.Int64) *http.Request {
	if w.upload > 0 {
		req.Body, _ = req.GetBody() // it cannot fail for a bytes.Reader
	}
	if w.hosts > 0 {
		req.Host = "host-" + strconv.Itoa(int(serial.Add(1))%w.hosts) + ".test"
		req.URL = &url.URL{Scheme: "http", Host: req.Host, Path: req.URL.Path}
	}
	if w.tenants > 0 {
		req.Header = http.Header{"X-Tenant": {strconv.Itoa(int(serial.Add(1)) % w.tenants)}}
	}
	if w.distinct {
		req.URL = &url.URL{Scheme: "http", Host: req.Host, Path: "/items/" + strconv.Itoa(int(serial.Add(1)))}
	}
	return req
}
