package retry

import (
	"hash/maphash"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// Retries are futile once futileRetries of them have failed in a row. That holds for the
	// URLs which they were for, and for their whole kind once there are futileURLs of those.
	// So one broken URL does not cost its neighbours their retries.
	futileRetries = 8
	futileURLs    = 4
	// One call in trialEvery is still retried, to find out whether retries help again.
	// While the host answers nothing at all, each trial that fails doubles that gap, up to rarestTrial. A quota
	// that counts refused requests recovers only from what is left over, and trials would take much of that.
	trialEvery  = 20
	rarestTrial = 80
	// Failed retries are forgotten after this long with no failure.
	futilityLasts = time.Minute
)

// seed is read and never written.
var seed = maphash.MakeSeed()

// futility stops the retries that do not help, by kind of request. In a chain of three services
// that each make three attempts, an item that always fails would otherwise cost 27 requests.
//
// A host has a bounded number of kinds. The zero value is ready for use.
type futility struct {
	mu    sync.Mutex
	kinds map[*evidence.Kind]*failedRetries
}

// failedRetries is the retries of one kind that have failed since one last succeeded.
type failedRetries struct {
	count       int
	urls        []uint64 // hashes of the first futileURLs
	lastFailure mono.Time

	calls     int // that have gone without a retry since lastTrial
	gap       int // how many there are between two trials while the host answers nothing
	lastTrial mono.Time
}

// failed takes in a retry for u that has failed although the host is up.
func (f *futility) failed(kind *evidence.Kind, u *url.URL, trial bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.kinds == nil {
		f.kinds = map[*evidence.Kind]*failedRetries{}
	}
	r := f.touch(kind)
	if r == nil {
		r = &failedRetries{lastFailure: mono.Now(), gap: trialEvery}
		f.kinds[kind] = r
	}
	r.count++
	if trial {
		r.gap = min(2*r.gap, rarestTrial)
	}
	if hash := hashOf(u); len(r.urls) < futileURLs && !slices.Contains(r.urls, hash) {
		r.urls = append(r.urls, hash)
	}
}

// succeeded takes in a retry that has succeeded.
func (f *futility) succeeded(kind *evidence.Kind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.kinds, kind)
}

// judge takes in a call for u that has failed, and reports whether its retry is futile.
// If so, trial says that the call should be retried all the same. NewestSuccess is the host's.
func (f *futility) judge(kind *evidence.Kind, u *url.URL, newestSuccess mono.Time) (futile, trial bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.touch(kind)
	if r == nil || r.count < futileRetries || len(r.urls) < futileURLs && !slices.Contains(r.urls, hashOf(u)) {
		return false, false
	}
	if newestSuccess >= r.lastTrial {
		r.gap = trialEvery
	}
	if r.calls++; r.calls < r.gap {
		return true, false
	}
	r.calls, r.lastTrial = 0, mono.Now()
	return true, true
}

// touch is for a kind that has just failed. It renews and returns that kind's failed retries,
// or returns nil if there are none or they are too old. The lock must be held.
func (f *futility) touch(kind *evidence.Kind) *failedRetries {
	r, now := f.kinds[kind], mono.Now()
	if r == nil || now.Sub(r.lastFailure) >= futilityLasts {
		return nil
	}
	r.lastFailure = now
	return r
}

func hashOf(u *url.URL) uint64 { return maphash.Comparable(seed, [2]string{u.Path, u.RawQuery}) }
