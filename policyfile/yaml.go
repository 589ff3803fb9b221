package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/resilienthttp/resilienthttp/internal/setting"
)

const (
	maxSize     = 1 << 20
	maxPolicies = 10_000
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

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

// explain turns an error of the YAML package into a mistake.
func explain(err error, data []byte) *Mistake {
	for _, slip := range slips {
		if at := slip.find.FindSubmatchIndex(data); at != nil {
			advice := fmt.Sprintf(slip.advice, data[at[2]:at[3]])
			return &Mistake{Line: bytes.Count(data[:at[2]], []byte("\n")) + 1, Message: fmt.Sprintf("%s (%v)", advice, err)}
		}
	}
	m := &Mistake{Message: err.Error()}
	if parts := syntaxError.FindStringSubmatch(m.Message); parts != nil {
		m.Line, _ = strconv.Atoi(parts[1]) // 0 if there is none
		m.Message = "not valid YAML: " + parts[2]
	}
	return m
}

// toYAML11 respells the two things in YAML 1.2, and so in JSON, that the YAML package refuses.
var toYAML11 = strings.NewReplacer("%YAML 1.2", "%YAML 1.1", `\\`, `\\`, `\/`, `/`)

// document returns the one YAML document in data.
func document(data []byte) (*yaml.Node, *Mistake) {
	if len(data) > maxSize {
		return nil, &Mistake{Message: "the file is over 1 MiB"}
	}
	if root, mistake := decode(data); mistake == nil {
		return root, nil
	}
	return decode([]byte(toYAML11.Replace(string(data))))
}

func decode(data []byte) (root *yaml.Node, _ *Mistake) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Mistake{Message: "the file is empty; for no policies, write {}"}
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(err, data)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, &Mistake{Line: doc.Line, Message: "a second document begins, and only one is allowed"}
		case expand(&doc, maxWeight) < 0:
			return nil, &Mistake{Message: "the file is too large once its aliases are expanded"}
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
	file  *file
	at    setting.Key // the policy that it is in, and the field
}

// fail notes a mistake in e. Reading goes on.
func (e entry) fail(format string, args ...any) { e.note(fmt.Sprintf(format, args...), false) }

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
func (e entry) record(value string) { e.file.Values[e.at], e.file.lines[e.at] = value, e.line }

// isExtension reports whether e's key is the writer's own, as for a place to keep anchors.
func (e entry) isExtension() bool { return strings.HasPrefix(strings.ToLower(e.key), "x-") }

// spelling returns the one form of a key, so that two ways to write it count as a repeat.
type spelling func(key string) (string, error)

// each visits the entries of the map e. A repeated key is a fault, unless it comes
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
