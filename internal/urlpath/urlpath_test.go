package urlpath_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/urlpath"
)

func TestShape(t *testing.T) {
	for path, want := range map[string]string{
		"/users/7/keys": "users * keys", "//a-b//c9d/": "a-b *", "/a/b/c/d/e/f/g/h/i": "a b c d e f g h",
	} {
		assert.Equal(t, want, strings.Join(slices.Collect(urlpath.Shape(path)), " "), path)
	}
}
