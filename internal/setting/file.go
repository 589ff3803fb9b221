package setting

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// File is what a client knows of a policy file, beside its edits.
type File struct {
	Path string // empty for data that came from elsewhere
	Hash string // the first 12 hex digits of its SHA-256
	// Watched asks a reload to keep the client's other edits, and replace only the file's.
	Watched bool
	// Warnings is its probable mistakes, for the log.
	Warnings []error
	// Values is what it sets, in one spelling. A value may hold a secret, so it is never logged.
	Values map[Key]string
}

// Replaces returns the one of files that f is a new version of, or nil. That is
// the file from the same path, or else the last that the program has read itself.
func (f *File) Replaces(files []*File) (old *File) {
	for _, file := range files {
		if file.Path == "" {
			old = file
		} else if absolute(file.Path) == absolute(f.Path) {
			return file
		}
	}
	return old
}

func absolute(path string) string {
	abs, _ := filepath.Abs(path)
	return cmp.Or(abs, path)
}

// Key is a place in a file.
type Key struct {
	Policy string // as Transport.Policies names it
	Field  string // such as "timeout.total"; empty for the policy as a whole
}

// String returns text such as "pay.example.com POST /export timeout.total".
func (k Key) String() string { return strings.TrimSpace(cmp.Or(k.Policy, "default") + " " + k.Field) }

// PolicyError is an error in one policy. Host is empty for the default policy.
type PolicyError struct {
	Host, Route string
	Err         error
}

func (e *PolicyError) Error() string {
	switch {
	case e.Host == "":
		return fmt.Sprintf("resilienthttp: default policy: %v", e.Err)
	case e.Route == "":
		return fmt.Sprintf("resilienthttp: host %q: %v", e.Host, e.Err)
	}
	return fmt.Sprintf("resilienthttp: host %q: route %q: %v", e.Host, e.Route, e.Err)
}

func (e *PolicyError) Unwrap() error { return e.Err }

// WithFile returns a resilienthttp.Option that is like option, and marks its edits as those of file.
// The root package sets it, so that it need not export what only package policyfile calls.
var WithFile func(file *File, option any) any

// Changed returns the keys that were added, deleted or given another value, sorted.
func Changed(before, after []*File) []string {
	var keys []string
	old, now := values(before), values(after)
	for key, value := range now {
		if was, ok := old[key]; !ok || was != value {
			keys = append(keys, key.String())
		}
		delete(old, key)
	}
	for key := range old {
		keys = append(keys, key.String())
	}
	slices.Sort(keys)
	return keys
}

func values(files []*File) map[Key]string {
	all := map[Key]string{}
	for _, file := range files {
		maps.Copy(all, file.Values)
	}
	return all
}
