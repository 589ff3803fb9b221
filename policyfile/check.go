package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/internal/setting"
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

// Check returns every mistake in the file at path, by line. They are those of [Load], and those that
// resilienthttp.New would find if it had no other option. The error is for a file that cannot be read.
func Check(path string) ([]Mistake, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	f := parse(data, path)
	if len(f.policies) > maxPolicies {
		return f.sorted(), nil
	}
	for _, err := range leaves(f.validate()) {
		m := Mistake{Path: path, Message: err.Error()}
		if in, ok := errors.AsType[*setting.PolicyError](err); ok {
			m.Line = f.lines[setting.Key{Policy: strings.TrimSpace(in.Host + " " + in.Route)}]
			m.Message = fmt.Sprintf("%.200q: %v", cmp.Or(in.Route, in.Host), in.Err)
		}
		if !slices.ContainsFunc(f.mistakes, func(known Mistake) bool { return known.Line == m.Line && !known.Warning }) {
			f.mistakes = append(f.mistakes, m)
		}
	}
	return f.sorted(), nil
}

// validate runs the file's edits as a client would. Weights make sense only beside endpoints, which
// may come from a wider policy, so this is where their mistakes are noted. It returns any other error.
func (f *file) validate() error {
	var opts []resilienthttp.Option
	for _, p := range f.policies {
		checked := p.edit
		if checked != nil {
			checked = func(to *resilienthttp.Policy) {
				p.edit(to)
				p.checkWeights(&to.Balance)
			}
		}
		opts = append(opts, p.with(checked))
	}
	return resilienthttp.Validate(opts...)
}

// checkWeights deletes weights that it finds fault with, so that no narrower policy repeats the mistake.
func (e entry) checkWeights(c *balance.Config) {
	err := c.Validate()
	if err == nil {
		return
	}
	if line, ok := e.file.lines[setting.Key{Policy: e.at.Policy, Field: "balance.weights"}]; ok {
		e.key, e.line = "weights", line
	}
	if len(c.Endpoints) == 0 {
		e.warn("the file lists no endpoints for these weights, so the code must")
		c.Endpoints = append(slices.Sorted(maps.Keys(c.Weights)), "http://any.other") // to check the rest
		err, c.Endpoints = c.Validate(), nil
	}
	for _, reason := range reasons(err) {
		e.fail("%s", reason)
	}
	c.Weights = nil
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

// reasons returns what an error of a Validate says is wrong.
func reasons(err error) (all []string) {
	if in, ok := errors.AsType[*setting.PolicyError](err); ok {
		err = in.Err
	}
	for _, err := range leaves(err) {
		reason, _, _ := strings.Cut(err.Error(), " (write ") // advice such as "write 5*time.Second" is for Go code
		all = append(all, reason)
	}
	return all
}
