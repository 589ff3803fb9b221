package fallback

import (
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
)

// flatten returns a copy of h, which takes less time and room than a map.
func flatten(h http.Header) []cache.Field {
	fields := make([]cache.Field, 0, len(h))
	for name, values := range h {
		for _, value := range values {
			fields = append(fields, cache.Field{Name: name, Value: value})
		}
	}
	return fields
}

// sameFields reports whether fields is h, flattened. It knows only headers with one line for each name.
func sameFields(h http.Header, fields []cache.Field) bool {
	for i, f := range fields {
		if values := h[f.Name]; len(values) != 1 || values[0] != f.Value || i > 0 && fields[i-1].Name == f.Name {
			return false
		}
	}
	return len(h) == len(fields)
}

func valueOf(fields []cache.Field, name string) string {
	for _, f := range fields {
		if header.Is(f.Name, name) {
			return f.Value
		}
	}
	return ""
}

// otherVersion reports whether the validators in two headers contradict each other.
func otherVersion(a, b []cache.Field) bool {
	for _, name := range [...]string{"Etag", "Last-Modified"} {
		if x, y := valueOf(a, name), valueOf(b, name); x != "" && y != "" {
			return strings.TrimPrefix(x, "W/") != strings.TrimPrefix(y, "W/")
		}
	}
	return false
}
