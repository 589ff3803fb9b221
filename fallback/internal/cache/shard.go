package cache

import (
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// shard holds the entries and fetches of some hosts. Its methods need mu held.
type shard struct {
	store   *Store
	entries atomic.Int64

	mu         sync.Mutex
	byKey      map[Digest]*node
	byTag      map[tag]list[node]
	queues     [tiers]queue[node]
	begun      uint64          // how many fetches have begun
	fetches    [64]list[Fetch] // by a hash of the URL, oldest first
	recordings queue[Fetch]
}

// node is an entry with its bookkeeping.
type node struct {
	Entry
	key   Digest
	url   uint64
	order uint64 // that of the fetch which stored it
	size  int64
	tier  tier
	asked mono.Time
	queue link[node]
	tags  []tagLink
}

type tagLink struct {
	link[node]
	tag tag
}

func (n *node) times() (used, expires mono.Time) { return n.asked, n.Expires }

// add returns a new, empty node for the answer to f.
func (s *shard) add(f *Fetch) *node {
	if s.byKey == nil {
		s.byKey, s.byTag = map[Digest]*node{}, map[tag]list[node]{}
	}
	at := f.place
	n := &node{key: f.key, url: f.url, tier: f.tier, tags: make([]tagLink, 0, at.tagCount())}
	s.addTag(n, at.tagAt(at.path))
	for parent := range at.parents() {
		s.addTag(n, at.tagUnder(parent))
	}
	s.byKey[n.key] = n
	s.entries.Add(1)
	return n
}

func (s *shard) addTag(n *node, t tag) {
	n.tags = append(n.tags, tagLink{tag: t})
	group := s.byTag[t]
	group.push(&n.tags[len(n.tags)-1].link, n)
	s.byTag[t] = group
}

// update gives n its size, and puts it last in the queue of a tier.
func (s *shard) update(n *node, size int64, to tier, asked mono.Time) {
	var reused int64
	if n.tier == askedAgain {
		reused -= n.size
	}
	if to == askedAgain {
		reused += size
	}
	if reused != 0 {
		s.store.reused.Add(reused)
	}
	s.queues[n.tier].remove(&n.queue, (*node).times)
	n.size, n.tier, n.asked = size, to, asked
	s.queues[to].push(&n.queue, n, (*node).times)
}

// remove drops n. With n gone, nothing would show that an earlier fetch of it is
// out of date, so those are overtaken.
func (s *shard) remove(n *node) {
	s.overtake(n.url, n.order, func(f *Fetch) bool { return !f.keyed || f.key == n.key })
	for i := range n.tags {
		t := &n.tags[i]
		group := s.byTag[t.tag]
		if group.remove(&t.link); group.first == nil {
			delete(s.byTag, t.tag)
		} else {
			s.byTag[t.tag] = group
		}
	}
	delete(s.byKey, n.key)
	s.queues[n.tier].remove(&n.queue, (*node).times)
	if n.tier == askedAgain {
		s.store.reused.Add(-n.size)
	}
	s.store.bytes.Add(-n.size)
	s.entries.Add(-1)
}

func (s *shard) removeTagged(t tag) {
	group := s.byTag[t]
	for n := range group.all() {
		s.remove(n)
	}
}

// removeExpired drops up to two entries of each tier, so that a busy store sheds them faster than it gains.
func (s *shard) removeExpired(now mono.Time) {
	for i := range s.queues {
		for range 2 {
			if n := s.queues[i].front(); n != nil && n.Expires <= now {
				s.remove(n)
			}
		}
	}
}

func (s *shard) fetchesOf(url uint64) *list[Fetch] { return &s.fetches[url%uint64(len(s.fetches))] }

// overtake stops the matching fetches of url that began before the one of that order.
func (s *shard) overtake(url, order uint64, matches func(*Fetch) bool) {
	for f := range s.fetchesOf(url).all() {
		if f.order >= order {
			return
		}
		if f.url == url && matches(f) {
			f.stop(ErrOvertaken)
		}
	}
}
