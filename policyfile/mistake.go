package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxListed is how many mistakes an error lists.
const maxListed = 20

// Mistake is something wrong in a policy file.
type Mistake struct {
	Path    string
	Line    int // 0 if it is about the whole file
	Message string
	// Warning is true if the file opens all the same.
	Warning bool
}

// String returns one line, "path:line: message", as editors read it.
func (m Mistake) String() string {
	if m.Warning {
		m.Message = "warning: " + m.Message
	}
	return fmt.Sprintf("%s:%d: %s", m.Path, max(m.Line, 1), m.Message)
}

func (m Mistake) asError() error {
	parts := []string{"policyfile"}
	if m.Path != "" {
		parts = append(parts, m.Path)
	}
	if m.Line > 0 {
		parts = append(parts, fmt.Sprint("line ", m.Line))
	}
	return errors.New(strings.Join(append(parts, m.Message), ": "))
}

// sorted returns the mistakes by line. One in an anchor is listed once, however often that is used.
func (f *file) sorted() []Mistake {
	slices.SortFunc(f.mistakes, func(a, b Mistake) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Message, b.Message)) })
	return slices.Compact(f.mistakes)
}

// err returns the mistakes that keep the file from opening, or nil.
func (f *file) err() error {
	f.mistakes = f.sorted()
	var errs []error
	for _, m := range f.mistakes {
		if !m.Warning {
			errs = append(errs, m.asError())
		}
	}
	if more := len(errs) - maxListed; more > 0 {
		errs = append(errs[:maxListed], fmt.Errorf("policyfile: and %d more", more))
	}
	return errors.Join(errs...)
}

// leaves returns the errors that err joins.
func leaves(err error) (all []error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			all = append(all, leaves(err)...)
		}
	} else if err != nil {
		all = append(all, err)
	}
	return all
}
