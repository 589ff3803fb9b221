package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const maxQueued = 10_000

var (
	errQueueFull = fmt.Errorf("the queue holds its limit of %d orders", maxQueued)
	errKeyInUse  = errors.New("another order has this Idempotency-Key")
)

// queue keeps orders in a directory, one file each. It belongs to one process at a time.
type queue struct {
	dir string
	mu  sync.Mutex // held to add an order
}

func openQueue(dir string) (*queue, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return &queue{dir: dir}, syncDir(filepath.Dir(filepath.Clean(dir)))
}

// put returns nil only once o would outlast a crash. The order gets its name
// after it is whole, so a crash before that leaves nothing to be read.
func (q *queue) put(o order) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch queued, err := read(q.path(o)); {
	case err == nil && queued == o:
		return syncDir(q.dir)
	case err == nil:
		return errKeyInUse
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := q.hasRoom(context.Background()); err != nil {
		return err
	}
	f, err := os.Create(filepath.Join(q.dir, "unfinished"))
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(o), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), q.path(o)); err != nil {
		return err
	}
	return syncDir(q.dir)
}

// remove need not reach the disk: an order that comes back is not charged again.
func (q *queue) remove(o order) error { return os.Remove(q.path(o)) }

// setAside keeps o for a person to look at.
func (q *queue) setAside(o order) error { return os.Rename(q.path(o), q.path(o)+".declined") }

// all yields the orders that wait, in no particular order.
func (q *queue) all() iter.Seq2[order, error] {
	return func(yield func(order, error) bool) {
		files, err := q.files()
		if err != nil {
			yield(order{}, err)
			return
		}
		for _, file := range files {
			if !yield(read(filepath.Join(q.dir, file.Name()))) {
				return
			}
		}
	}
}

// hasRoom returns nil if the queue can take another order.
func (q *queue) hasRoom(context.Context) error {
	files, err := q.files()
	if len(files) >= maxQueued {
		return errQueueFull
	}
	return err
}

func (q *queue) files() ([]fs.DirEntry, error) {
	files, err := os.ReadDir(q.dir)
	return slices.DeleteFunc(files, func(f fs.DirEntry) bool { return filepath.Ext(f.Name()) != ".json" }), err
}

// path hashes the key, which is a shopper's text and no file name.
func (q *queue) path(o order) string {
	return filepath.Join(q.dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(o.Key))))
}

func read(path string) (o order, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return o, err
	}
	if err := json.Unmarshal(content, &o); err != nil {
		return o, fmt.Errorf("%s: %w", path, err)
	}
	return o, nil
}

// syncDir makes the names in dir outlast a power cut.
func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
