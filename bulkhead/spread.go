package bulkhead

import "math"

// spread is a moving average of latency, with the mean deviation from it.
type spread struct {
	mean, deviation float64
	samples         int
}

func (s *spread) add(took float64) {
	s.samples = min(s.samples+1, 32)
	weight := 1 / float64(s.samples)
	s.mean += (took - s.mean) * weight
	s.deviation += (math.Abs(took-s.mean) - s.deviation) * weight
}

// bound is a quarter over the mean, or more for a host whose endpoints differ widely.
func (s *spread) bound() float64 { return s.mean + max(s.mean/4, 2*s.deviation) }
