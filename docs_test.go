package resilienthttp_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// files returns the text of every file with that extension, by path.
func files(t *testing.T, ext string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ext {
			var text []byte
			text, err = os.ReadFile(path)
			texts[path] = string(text)
		}
		return err
	}))
	return texts
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// A block of Go is either a whole program, which is built, or a passage from a file that is.
func TestGoInTheDocsCompiles(t *testing.T) {
	var sources strings.Builder
	for _, code := range files(t, ".go") {
		sources.WriteString(squeeze(code))
	}
	for path, text := range files(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			code := block[1]
			if !strings.HasPrefix(code, "package main") {
				found := strings.Contains(sources.String(), squeeze(code))
				assert.True(t, found, "%s shows Go that is in no source file:\n%s", path, code)
				continue
			}
			if testing.Short() {
				continue // go vet would build every dependency again, without the race detector
			}
			program := filepath.Join(t.TempDir(), "main.go")
			require.NoError(t, os.WriteFile(program, []byte(code), 0o600))
			out, err := exec.CommandContext(t.Context(), "go", "vet", program).CombinedOutput()
			assert.NoError(t, err, "%s: %s", path, out)
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for path, text := range files(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*\.[^):#]*)[)#]`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			assert.NoError(t, err, path)
		}
	}
}

func TestPolicyReferenceHasEveryField(t *testing.T) {
	reference := files(t, ".md")[filepath.Join("docs", "policy.md")]
	var check func(prefix string, typ reflect.Type)
	check = func(prefix string, typ reflect.Type) {
		for field := range typ.Fields() {
			if field.Type.Kind() == reflect.Struct {
				check(prefix+field.Name+".", field.Type)
			} else if field.Name != "Disabled" {
				found := strings.Contains(reference, "| `"+prefix+field.Name+"` |")
				assert.True(t, found, prefix+field.Name)
			}
		}
	}
	check("", reflect.TypeFor[policy]())
}
