package stack

import "time"

// Line is a queue of calls that wait for the same thing. Only the call at its head
// watches for that thing, so each of the others sleeps until its own turn comes.
type Line chan struct{}

// NewLine returns an empty Line.
func NewLine() Line { return make(Line, 1) }

// Join waits until c is at the head of the line, and [Line.Leave] must then follow. It
// reports false if d has passed first, or the context of c has ended. D must be positive.
func (l Line) Join(c *Call, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case l <- struct{}{}:
		return true
	case <-timer.C:
	case <-c.Req.Context().Done():
	}
	return false
}

// Leave gives the head of the line to the next call. It does nothing on a nil Line.
func (l Line) Leave() {
	if l != nil {
		<-l
	}
}
