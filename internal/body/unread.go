package body

import (
	"context"

	"github.com/resilienthttp/resilienthttp/internal/dial"
)

// A body without GetBody can serve another attempt if nobody has read it. net/http closes
// it when a dial fails, so that Close is held back until the attempt's outcome is known.

// Dialling says whether the transport is waiting for a connection. Only then is a Close held
// back, so an attempt that has a connection closes its body as net/http would. u may be nil.
func (u *Upload) Dialling(waiting bool) {
	if u != nil && u.oneShot {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.dialling = waiting
	}
}

// Reclaim is called when the attempt has returned. If the request never left, and its body has no GetBody and is still
// unread and open, Reclaim shuts the transport out of that body and reports true. Its caller must then send or close it.
// Otherwise Reclaim carries out any Close that was held back. u may be nil.
func (u *Upload) Reclaim(neverLeft bool) bool {
	if u == nil || !u.oneShot {
		return false
	}
	u.mu.Lock()
	b := u.latest
	intact := u.unread() && (b.held || !b.closed)
	reclaimed := neverLeft && intact
	b.closed, u.dialling = b.closed || reclaimed, false
	overdue := b.held && !reclaimed
	u.mu.Unlock()
	if overdue {
		_ = b.closeReader() // the transport has been told that it worked
	}
	return reclaimed
}

// unread reports whether no Read has begun. The lock must be held.
func (u *Upload) unread() bool { return u.progress.First == 0 }

// untilRead is the context of an attempt whose body has no GetBody. Such an attempt stops being
// [dial.Retriable] once its body has been read, as by a signer, and then waits out a slow dial.
type untilRead struct {
	context.Context
	upload *Upload
}

// Value implements context.Context.
func (c *untilRead) Value(key any) any {
	value := c.Context.Value(key)
	if _, retriable := value.(*dial.Retriable); retriable && c.upload.Progress().First != 0 {
		return nil
	}
	return value
}
