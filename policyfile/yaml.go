package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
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
