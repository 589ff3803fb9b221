package evidence

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/urlpath"
)

const (
	// maxNames is how many different names may follow one path. Later ones are taken
	// for ids that happen to be words, as in /users/ann, and share one kind.
	maxNames = 16
	// maxKinds is how many kinds a host gets before new paths share those that exist.
	maxKinds = 64
	// maxName is how much of a segment tells it from another.
	maxName = 32
	// epoch is how many answers it takes for a slow one to start being forgotten.
	epoch = 128
)

// Kind is the evidence about requests with one method and one shape of path, such
// as GET /users/*/keys. Its fields are guarded by the lock of its [Record].
type Kind struct {
	name     string // the last segment of the shape, or the method
	children []*Kind

	latency      Latency
	usual        Mean          // behind latency.Usual
	inOvertime   bool          // a call is running under the longer limit that latency.Cut has earned
	baseline     Mean          // the latency while there were no recent 503s
	epochSlowest time.Duration // since the count of answers was last a multiple of epoch
}

// Latency is how long one kind of request takes, from its sending to its response headers.
type Latency struct {
	// Answers counts those that were no error. With none, Usual and Slowest are 0.
	Answers int
	// Usual is a moving average, and Slowest the longest of the last 128 to 256 answers.
	Usual, Slowest time.Duration
	// Quickest is the shortest answer ever. Unlike the others, it does not grow while the host is overloaded.
	Quickest time.Duration
	// Cut is the longest automatic limit at which a read was lately cut, or 0.
	Cut time.Duration
}

func (k *Kind) add(took time.Duration) {
	l := &k.latency
	l.Usual = k.usual.Add(took, UsualAnswers)
	l.Slowest, k.epochSlowest = max(l.Slowest, took), max(k.epochSlowest, took)
	l.Quickest = max(min(cmp.Or(l.Quickest, took), took), 1)
	if l.Answers++; l.Answers%epoch == 0 {
		l.Slowest, l.Cut, k.epochSlowest = k.epochSlowest, 0, 0
	}
}

// tree holds the kinds of a host: methods under the root, and then path segments.
type tree struct {
	root Kind
	size int
}

// KindOf returns the kind of req, and what is known of it now.
func (r *Record) KindOf(req *http.Request) (*Kind, Latency) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind := r.kinds.child(&r.kinds.root, cmp.Or(req.Method, http.MethodGet))
	for segment := range urlpath.Shape(req.URL.Path) {
		kind = r.kinds.child(kind, segment)
	}
	return kind, kind.latency
}

// child finds or adds the child of parent that stands for name. If the tree is
// full and there is none, it returns parent.
func (t *tree) child(parent *Kind, name string) *Kind {
	name = name[:min(len(name), maxName)]
	for _, child := range parent.children {
		if child.name == name {
			return child
		}
	}
	switch {
	case name != urlpath.ID && (len(parent.children) >= maxNames || t.size >= maxKinds):
		return t.child(parent, urlpath.ID)
	case t.size >= maxKinds+maxNames: // the room beyond maxKinds is for ids alone
		return parent
	}
	child := &Kind{name: strings.Clone(name)}
	parent.children = append(parent.children, child)
	t.size++
	return child
}

// AddCut notes that a read of the given kind was cut at its automatic limit.
func (r *Record) AddCut(kind *Kind, limit time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind.latency.Cut = max(kind.latency.Cut, limit)
}

// BeginOvertime lets one read of a kind at a time run past its automatic limit. It returns the limit
// at which that kind was cut, and [Record.EndOvertime] must then follow. It returns 0 if the kind
// has not been cut, or if another read is in overtime.
func (r *Record) BeginOvertime(kind *Kind) (cut time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if kind.inOvertime {
		return 0
	}
	kind.inOvertime = kind.latency.Cut > 0
	return kind.latency.Cut
}

// EndOvertime lets the next read of the kind have overtime.
func (r *Record) EndOvertime(kind *Kind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind.inOvertime = false
}
