package setting

import (
	"maps"
	"slices"
	"strings"
)

// File is what a client knows of a policy file, beside its edits.
type File struct {
	Path string // empty for data that came from elsewhere
	Hash string // the first 12 hex digits of its SHA-256
	// Values is what it sets, in one spelling. A value may hold a secret, so it is never logged.
	Values map[Key]string
}

// Key is a place in a file. Host is empty for the default policy, and Name for a host or route as a whole.
type Key struct{ Host, Route, Name string }

// String returns text such as "pay.example.com POST /export timeout.total".
func (k Key) String() string {
	if k.Host == "" {
		k.Host = "default"
	}
	return strings.Join(strings.Fields(k.Host+" "+k.Route+" "+k.Name), " ")
}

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
