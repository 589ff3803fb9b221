package follow

import (
	"slices"
	"time"
)

// inFlight is the requests of an account that have been admitted and have no response yet.
type inFlight struct {
	unsent int         // admitted, and about to be sent
	sent   []time.Time // when each of the others was sent, in order
}

// since counts the requests in flight that were not sent before t.
func (f *inFlight) since(t time.Time) float64 {
	i, _ := slices.BinarySearchFunc(f.sent, t, time.Time.Compare)
	return float64(f.unsent + len(f.sent) - i)
}

func (f *inFlight) remove(sent time.Time) {
	if i, ok := slices.BinarySearchFunc(f.sent, sent, time.Time.Compare); ok {
		f.sent = slices.Delete(f.sent, i, i+1)
	}
}
