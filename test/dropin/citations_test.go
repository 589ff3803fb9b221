package dropin_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// namesIn returns what the group in pattern matches, in the files that glob names.
func namesIn(t *testing.T, glob, pattern string) (names []string) {
	files, err := filepath.Glob(glob)
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			names = append(names, match[1])
		}
	}
	require.NotEmpty(t, names)
	return names
}

func TestGuaranteesCiteExactlyTheTestsThatExist(t *testing.T) {
	cited := namesIn(t, "../../docs/guarantees.md", `\b(Test[A-Z]\w*)`)
	declared := namesIn(t, "*_test.go", `(?m)^func (Test\w+)\(`)
	for _, name := range slices.Concat(cited, declared) {
		assert.True(t, slices.Contains(cited, name), "%s is not cited", name)
		assert.True(t, slices.Contains(declared, name), "%s does not exist", name)
	}
}
