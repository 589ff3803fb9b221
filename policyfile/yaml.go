package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxSize     = 1 << 20
	maxPatterns = 10_000 // checking routes against each other can take quadratic time
	// Aliases can make a small file expand hugely, so the expanded size is limited to maxWeight.
	// Each value counts as its length plus nodeWeight.
	maxWeight  = 4 * maxSize
	nodeWeight = 16
)

// slips are the usual causes of a syntax error, which YAML's own message does not name.
var slips = []struct {
	find   *regexp.Regexp
	advice string // a format for the text that find's first group matches
}{
	{regexp.MustCompile(`(?m)^(?:[^#\n]*[{,])?[ \t]*(\*\.[^\s,]*):`), "add quotes, as in %q, or YAML takes the * for an alias"},
	{regexp.MustCompile(`(?m)^ *(\t)\s*[\w-]`), "indent with spaces, not %q"},
	{regexp.MustCompile(`(?m)^[^#\n]*?(\x{a0}|` + "```)"), "YAML does not allow %+q here"},
}

func explain(err error, data []byte) error {
	for _, slip := range slips {
		if at := slip.find.FindSubmatchIndex(data); at != nil {
			return fmt.Errorf("line %d: %s (%w)", bytes.Count(data[:at[2]], []byte("\n"))+1, fmt.Sprintf(slip.advice, data[at[2]:at[3]]), err)
		}
	}
	return err
}

// document returns the one YAML document in data.
func document(data []byte) (*yaml.Node, error) {
	if len(data) > maxSize {
		return nil, errors.New("the file is over 1 MiB")
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty; for no policies, write {}")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(err, data)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document begins, and only one is allowed", doc.Line)
		case expand(&doc, maxWeight) < 0:
			return nil, errors.New("the file is too large once its aliases are expanded")
		default:
			root = doc.Content[0]
		}
	}
}

// expand replaces each alias under n by its value, and returns what is left of
// room. It stops once that is negative, so a cycle ends too.
func expand(n *yaml.Node, room int) int {
	room -= nodeWeight + len(n.Value)
	for i := 0; i < len(n.Content) && room >= 0; i++ {
		if alias := n.Content[i].Alias; alias != nil {
			n.Content[i] = alias
		}
		room = expand(n.Content[i], room)
	}
	return room
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// entry is a key with its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

func (e entry) errorf(format string, args ...any) error {
	if e.key == "" {
		return fmt.Errorf("line %d: %w", e.line, fmt.Errorf(format, args...))
	}
	return fmt.Errorf("line %d: %.200q: %w", e.line, e.key, fmt.Errorf(format, args...))
}

func (e entry) unknown(allowed []string) error {
	return e.errorf("unknown key, must be one of %s", strings.Join(allowed, ", "))
}

// each visits the entries under e. Two keys with the same canonical form are an error,
// unless the second comes by a merge key (<<), which only fills in what is missing.
func (e entry) each(clean func(string) (string, error), visit func(entry) error) error {
	return e.eachBut(map[string]bool{}, clean, visit)
}

func (e entry) eachBut(seen map[string]bool, clean func(string) (string, error), visit func(entry) error) error {
	if e.value.Kind != yaml.MappingNode && !isNull(e.value) {
		return e.errorf("must be a map, as in {key: value}")
	}
	var merged []entry
	lines := map[string]int{}
	for i := 0; i < len(e.value.Content); i += 2 {
		key := e.value.Content[i]
		child := entry{key.Value, key.Line, e.value.Content[i+1]}
		if key.ShortTag() == "!!merge" {
			merged = append(merged, child.items()...)
			continue
		}
		name, err := clean(child.key)
		switch {
		case err != nil:
			return child.errorf("%w", err)
		case lines[name] != 0:
			return child.errorf("repeats the key on line %d, and must be given only once", lines[name])
		case !seen[name]:
			if err := visit(child); err != nil {
				return err
			}
		}
		seen[name], lines[name] = true, child.line
	}
	for _, m := range merged {
		if err := m.eachBut(seen, clean, visit); err != nil {
			return err
		}
	}
	return nil
}

// items returns the items of a list. Any other value is a list of one.
func (e entry) items() (items []entry) {
	if e.value.Kind != yaml.SequenceNode {
		return []entry{e}
	}
	for _, item := range e.value.Content {
		items = append(items, entry{e.key, item.Line, item})
	}
	return items
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold gives max_attempts, maxAttempts and MaxAttempts one spelling.
func fold(name string) string { return strings.ToLower(separators.Replace(name)) }
