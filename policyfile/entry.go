package policyfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/resilienthttp/resilienthttp/internal/setting"
)

// entry is a key with its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
	file  *file
	at    setting.Key // the policy that it is in, and the field
}

// fail notes a mistake in e. Reading goes on.
func (e entry) fail(format string, args ...any) { e.note(fmt.Sprintf(format, args...), false) }

// failWith notes each thing that an error of a Validate says is wrong. It notes nothing for nil.
func (e entry) failWith(err error) {
	if in, ok := errors.AsType[*setting.PolicyError](err); ok {
		err = in.Err
	}
	for _, err := range leaves(err) {
		reason, _, _ := strings.Cut(err.Error(), " (write ") // advice such as "write 5*time.Second" is for Go code
		e.fail("%s", reason)
	}
}

// warn notes a probable mistake in e, with which the file still opens.
func (e entry) warn(message string) Mistake { return e.note(message, true) }

func (e entry) note(message string, warning bool) Mistake {
	if e.key != "" {
		message = fmt.Sprintf("%.200q: %s", e.key, message)
	}
	m := Mistake{Path: e.file.Path, Line: e.line, Message: message, Warning: warning}
	e.file.mistakes = append(e.file.mistakes, m)
	return m
}

// record notes that the file has e's key, with that value.
func (e entry) record(value string) { e.file.Values[e.at], e.file.entries[e.at] = value, e }

// isExtension reports whether e's key is the writer's own, as for a place to keep anchors.
func (e entry) isExtension() bool { return strings.HasPrefix(strings.ToLower(e.key), "x-") }

// spelling returns the one form of a key, so that two ways to write it count as a repeat.
type spelling func(key string) (string, error)

// each visits the entries of the map e. A repeated key is a mistake, unless it comes
// by a merge key (<<), which only fills in what is missing.
func (e entry) each(spell spelling, visit func(entry)) { e.eachBut(map[string]bool{}, spell, visit) }

func (e entry) eachBut(seen map[string]bool, spell spelling, visit func(entry)) {
	if e.value.Kind != yaml.MappingNode && !isNull(e.value) {
		e.fail("must be a map, as in {key: value}")
		return
	}
	var merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(e.value.Content, 2) {
		child := entry{pair[0].Value, pair[0].Line, pair[1], e.file, e.at}
		switch name, err := spell(child.key); {
		case pair[0].ShortTag() == "!!merge":
			merged = append(merged, child.items()...)
		case err != nil:
			child.fail("%v", err)
		case lines[name] != 0:
			child.fail("repeats the key on line %d, and must be given only once", lines[name])
		case seen[name]:
			lines[name] = child.line
		default:
			seen[name], lines[name] = true, child.line
			visit(child)
		}
	}
	for _, m := range merged {
		m.eachBut(seen, spell, visit)
	}
}

// items returns the items of a list. Any other value is a list of one.
func (e entry) items() (items []entry) {
	if e.value.Kind != yaml.SequenceNode {
		return []entry{e}
	}
	for _, item := range e.value.Content {
		items = append(items, entry{e.key, item.Line, item, e.file, e.at})
	}
	return items
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold gives max_attempts, maxAttempts and MaxAttempts one spelling.
func fold(name string) string { return strings.ToLower(separators.Replace(name)) }
