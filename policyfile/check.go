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

// Check returns every mistake in the file at path, by line. They are those of [Load], and those that
// resilienthttp.New would find if it had no other option. The error is for a file that cannot be read.
func Check(path string) ([]Mistake, error) {
	f, err := readAlone(path)
	if err != nil {
		return nil, err
	}
	return f.sorted(), nil
}

// readAlone reads the file at path, and notes the mistakes that it has if the code sets nothing.
func readAlone(path string) (*file, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	f := parse(data, path)
	for _, err := range leaves(f.validate()) {
		m := Mistake{Path: f.Path, Message: err.Error()}
		if in, ok := errors.AsType[*setting.PolicyError](err); ok {
			m.Line = f.entries[setting.Key{Policy: strings.TrimSpace(in.Host + " " + in.Route)}].line
			m.Message = fmt.Sprintf("%.200q: %v", cmp.Or(in.Route, in.Host), in.Err)
		}
		if !slices.ContainsFunc(f.mistakes, func(known Mistake) bool { return known.Line == m.Line && !known.Warning }) {
			f.mistakes = append(f.mistakes, m)
		}
	}
	return f, nil
}

// validate runs the file's edits as a client would. It notes the mistakes in weights, and returns any other error.
func (f *file) validate() error {
	if len(f.policies) > maxPolicies {
		return nil
	}
	return resilienthttp.Validate(f.checkingWeights()...)
}

// checkingWeights returns the file's options, each of which also checks the weights that it leaves.
// That cannot be done as a key is read, since the endpoints may come from a wider policy.
func (f *file) checkingWeights() (opts []resilienthttp.Option) {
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
	return opts
}

// weightsField is the one field whose value cannot be checked alone.
const weightsField = "balance.weights"

// checkWeights notes the mistakes in the weights of c. It then deletes the weights, so that no narrower policy repeats them.
func (e entry) checkWeights(c *balance.Config) {
	if c.Validate() == nil {
		return
	}
	e = cmp.Or(e.file.entries[setting.Key{Policy: e.at.Policy, Field: weightsField}], e)
	checked := *c
	if len(c.Endpoints) == 0 {
		e.warn("the file lists no endpoints for these weights, so the code must")
		// Check the weights all the same, as if the code listed those that they name and one more.
		checked.Endpoints = append(slices.DeleteFunc(slices.Collect(maps.Keys(c.Weights)), isBadEndpoint), "http://any.other")
	}
	e.failWith(checked.Validate())
	c.Weights = nil
}

func isBadEndpoint(text string) bool {
	return balance.Config{Endpoints: []string{text}}.Validate() != nil
}
