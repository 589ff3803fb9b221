package body

import (
	"bufio"
	"net/http"
	"sync"
	"time"
)

// Each Read of a [Watched] costs a look at the clock. So a body gets a buffer once
// manyReads small Reads have come in quick succession. A slow reader gets none,
// because only its Reads show that it is still at work.
const (
	smallRead  = 4 << 10
	quickRead  = 100 * time.Microsecond
	manyReads  = 8
	bufferSize = 16 << 10
)

// buffers holds those of bodies that were read to their end.
var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, bufferSize) }}

func (b *Watched) Read(p []byte) (int, error) {
	if b.buffer == nil {
		return (*unbuffered)(b).Read(p)
	}
	if b.closed.Load() { // the body underneath is ahead of the reader, and may be at its EOF
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.buffer.Read(p)
	if err != nil {
		b.buffer.Reset(nil)
		buffers.Put(b.buffer)
		b.buffer = nil
	}
	return n, err
}

// countRead takes in a Read of the given size, which has begun so long after the one before.
func (b *Watched) countRead(size int, after time.Duration) {
	if size > smallRead || after > quickRead {
		b.smallReads = 0
	} else if b.smallReads++; b.smallReads == manyReads && b.buffer == nil {
		b.buffer = buffers.Get().(*bufio.Reader)
		b.buffer.Reset((*unbuffered)(b))
	}
}
