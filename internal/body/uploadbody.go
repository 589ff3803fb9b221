package body

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// uploadBody is the caller's reader as the transport sees it. Its fields after
// upload are guarded by upload.mu.
type uploadBody struct {
	rc      io.ReadCloser
	upload  *Upload
	read    int64
	reading bool
	closed  bool      // Close has been called, or rc has been reclaimed
	held    bool      // that Close is held back; see [Upload.Reclaim]
	sending *fileSend // nil unless the kernel is sending rc
	pending bool      // rc is to be closed when the Read in progress returns
}

func (b *uploadBody) Read(p []byte) (int, error) {
	if !b.beginRead() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.rc.Read(p)
	if closed := b.endRead(n, err); closed {
		b.closePending()
		b.upload.notifyIfIdle()
	}
	return n, err
}

func (b *uploadBody) beginRead() (open bool) {
	u := b.upload
	u.mu.Lock()
	defer u.mu.Unlock()
	if b.closed {
		return false
	}
	if u.progress.First == 0 {
		u.progress.First = mono.Now()
		u.progress.Last = u.progress.First
	}
	b.reading, u.progress.Waiting = true, true
	return true
}

func (b *uploadBody) endRead(n int, err error) (closed bool) {
	u := b.upload
	u.mu.Lock()
	defer u.mu.Unlock()
	b.read, b.reading = b.read+int64(n), false
	if !b.closed && u.sent.Err() == nil { // a Read that outlasts the attempt is no progress
		u.progress.Last, u.progress.Waiting = mono.Now(), false
		whole := err != nil || b.read == u.length // a transport need not read on to the EOF
		u.progress.Brief = whole && b.read <= smallSize && u.progress.Span() < briefTime
		u.progress.Broken = belies(u.length, b.read, err)
	}
	return b.closed
}

// Close keeps the end of a context from closing the caller's reader during a
// Read, as HTTP/2 would, unless the reader is known to allow that. The reader is
// closed when the Read returns.
//
// If the caller cancelled, that wait is short. The reader may wrap a pipe, whose
// Read only a Close will end, and a plain client would have closed it.
func (b *uploadBody) Close() error {
	u := b.upload
	u.mu.Lock()
	again := b.closed
	if !again {
		b.closed, b.pending = true, b.reading && u.sent.Err() != nil && !closableDuringRead(b.rc)
		b.held = u.dialling && u.unread()
	}
	pending, held := b.pending, b.held
	u.mu.Unlock()

	switch {
	case again, held:
	case !pending:
		return b.closeReader()
	case u.caller.Err() != nil || context.Cause(u.sent) == context.Canceled: //nolint:errorlint // a cut of ours has a cause of its own
		time.AfterFunc(closeGrace, b.closePending)
	}
	return nil
}

func (b *uploadBody) closePending() {
	b.upload.mu.Lock()
	pending := b.pending
	b.pending = false
	b.upload.mu.Unlock()
	if pending {
		_ = b.closeReader() // the call has failed already
	}
}

func (b *uploadBody) closeReader() error {
	defer b.upload.notifyIfIdle()
	return b.rc.Close()
}
