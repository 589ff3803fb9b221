package balance

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
)

// pool is a set of endpoints from which one is drawn by weight, or by a key. It never changes.
type pool struct {
	members []*endpoint // by weight
	upTo    []float64   // for each member, the sum of the weights up to and including its own
	seeds   []uint64    // for each member; apart from it, so that a scan of a thousand stays in the processor's cache
}

// newPool returns the pool of those endpoints that it should keep. They must be sorted by weight.
func newPool(endpoints []*endpoint, keep func(*endpoint) bool) (p pool) {
	var total float64
	for _, e := range endpoints {
		if keep(e) {
			total += e.weight
			p.members, p.upTo, p.seeds = append(p.members, e), append(p.upTo, total), append(p.seeds, e.seed)
		}
	}
	return p
}

// draw returns the index of the member at the given point of all the weights, from 0 up to 1.
func (p *pool) draw(point float64) int {
	i, _ := slices.BinarySearch(p.upTo, point*p.upTo[len(p.upTo)-1])
	return i
}

// favourite returns the member that a key likes best of those that it may have, or nil.
//
// This is rendezvous hashing. The key and each member's seed make a number between 0 and 1, which stands
// for a waiting time, and the shortest wins. Twice the weight halves the time, and so doubles the chance.
// No member's time depends on the others, so a member that leaves moves only its own keys.
func (p *pool) favourite(key uint64, may func(*endpoint) bool) (best *endpoint) {
	const one = 1 << 53 // the numbers are in fixed point
	shortest, bound := math.Inf(1), uint64(one)
	for i, seed := range slices.Backward(p.seeds) {
		number := key * seed >> 11
		if number > bound {
			continue
		}
		e := p.members[i]
		if wait := -math.Log1p(-float64(number)/one) / e.weight; wait < shortest && may(e) {
			best, shortest = e, wait
		}
		// A time is never below number/weight, and the members to come are no heavier. So few need a logarithm.
		bound = uint64(min(shortest*e.weight, 1) * one)
	}
	return best
}

// stableHash returns an odd hash of text that is the same in every process and release.
func stableHash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:]) | 1
}
