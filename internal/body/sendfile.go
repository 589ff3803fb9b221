package body

import (
	"io"
	"net/http"
	"os"
	"runtime"
	"syscall"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// fileBody is an uploadBody that package net can give to sendfile, as it would the file itself.
// No Read is made then, so the upload's progress shows only in the file's offset.
type fileBody struct {
	*uploadBody
	file *os.File
}

// fileSend is a sendfile in progress.
type fileSend struct {
	file   *os.File
	offset int64 // at the last look
}

// asFile reports false unless b is a file with an offset that moves during sendfile, which takes Linux.
func (b *uploadBody) asFile() (fileBody, bool) {
	file, ok := b.rc.(*os.File)
	if !ok || runtime.GOOS != "linux" {
		return fileBody{}, false
	}
	_, err := file.Seek(0, io.SeekCurrent) // which fails for a pipe
	return fileBody{b, file}, err == nil
}

// SyscallConn implements syscall.Conn.
func (f fileBody) SyscallConn() (syscall.RawConn, error) {
	raw, err := f.file.SyscallConn()
	return rawFile{raw, f}, err
}

type rawFile struct {
	syscall.RawConn
	body fileBody
}

// Read counts the whole of a sendfile as one Read of the body, which waits for the network and not for the caller.
func (r rawFile) Read(send func(fd uintptr) bool) error {
	b, u := r.body, r.body.upload
	offset, _ := b.file.Seek(0, io.SeekCurrent) // it has worked before
	if !b.beginRead() {
		return http.ErrBodyReadAfterClose
	}
	u.mu.Lock()
	b.sending, u.progress.Waiting = &fileSend{b.file, offset}, false
	u.mu.Unlock()

	err := r.RawConn.Read(send)

	u.mu.Lock()
	b.lookAtFile()
	b.sending = nil
	u.mu.Unlock()
	if closed := b.endRead(0, nil); closed {
		u.notifyIfIdle()
	}
	return err
}

// lookAtFile counts what the kernel has sent since the last look. The upload's lock must be held.
func (b *uploadBody) lookAtFile() {
	if b.sending == nil {
		return
	}
	if offset, err := b.sending.file.Seek(0, io.SeekCurrent); err == nil && offset > b.sending.offset {
		b.read += offset - b.sending.offset
		b.sending.offset, b.upload.progress.Last = offset, mono.Now()
	}
}
