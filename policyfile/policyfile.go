// Package policyfile reads a client's policies from YAML or JSON, and keeps a
// running client in step with the file:
//
//	default:
//	  retry: {max_attempts: 2}
//	hosts:
//	  pay.example.com:
//	    timeout: {total: 2s}
//	    routes:
//	      POST /export/{id}:
//	        timeout: {total: 1m}
//
// Each field of resilienthttp.Policy that is not code has a key, and so have Partition, Balance.Affinity
// and Classify. Letter case, underscores and hyphens in a key make no difference. A key that is
// left out leaves its field as it was. Later releases read every file that this one does.
package policyfile

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/setting"
)

// Load is [Parse] for the file at path.
func Load(path string) (resilienthttp.Option, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	return parse(data, path).option()
}

// read returns the file at path, or enough of it to show that it is too large.
func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	defer f.Close() //nolint:errcheck // it is only read
	return io.ReadAll(io.LimitReader(f, maxSize+1))
}

// Parse returns the policies in data as one Option. Its edits run after those of the options before it, and
// a host or route starts from the policy that the code gives it. An error gives the line and key of each
// of the first 20 mistakes, and what is allowed. Data that is empty or over 1 MiB is an error too.
//
// Two mistakes are left to resilienthttp.Validate, New and Reload, since the code's options may
// mend them: weights for which the file lists no endpoints, and a conflict with an inherited route.
func Parse(data []byte) (resilienthttp.Option, error) { return parse(data, "").option() }

// file is what has been read so far.
type file struct {
	setting.File
	policies []policy
	entries  map[setting.Key]entry // of each key in Values
	mistakes []Mistake
}

// policy is the default policy, or that of a host or route.
type policy struct {
	entry
	with func(edit) resilienthttp.Option
	edit edit // nil if it sets nothing
}

func parse(data []byte, path string) *file {
	sum := sha256.Sum256(data)
	f := &file{entries: map[setting.Key]entry{}}
	f.File = setting.File{Path: path, Hash: hex.EncodeToString(sum[:6]), Values: map[setting.Key]string{}}
	if root, mistake := document(data); mistake != nil {
		mistake.Path = path
		f.mistakes = append(f.mistakes, *mistake)
	} else {
		entry{line: root.Line, value: root, file: f}.each(asKey, f.readSection)
	}
	return f
}

// option returns the file's policies, or its mistakes.
func (f *file) option() (resilienthttp.Option, error) {
	_ = f.validate() // the code's options may mend an error that it returns
	if err := f.err(); err != nil {
		return nil, err
	}
	var opts []resilienthttp.Option
	for _, p := range f.policies {
		opts = append(opts, p.with(p.edit))
	}
	return setting.WithFile(new(f.File), resilienthttp.WithOptions(opts...)).(resilienthttp.Option), nil
}
