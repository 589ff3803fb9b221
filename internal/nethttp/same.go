package nethttp

import (
	"crypto/tls"
	"maps"
	"net/http"
	"reflect"
)

type nextProtos = map[string]func(string, *tls.Conn) http.RoundTripper

// SameSettings reports whether two transports have equal exported fields.
func SameSettings(a, b *http.Transport) bool { return same(reflect.ValueOf(a), reflect.ValueOf(b)) }

func same(a, b reflect.Value) bool {
	switch value := a.Interface().(type) {
	case nextProtos:
		return maps.EqualFunc(value, b.Interface().(nextProtos), Identical)
	case *http.Transport, *tls.Config, *http.HTTP2Config:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() && b.IsNil()
		}
		for field, value := range a.Elem().Fields() {
			if field.IsExported() && !same(value, b.Elem().FieldByIndex(field.Index)) {
				return false
			}
		}
		return true
	}
	return Identical(a.Interface(), b.Interface()) || reflect.DeepEqual(a.Interface(), b.Interface())
}

// Identical reports whether a and b are the very same function, connection or the like.
// Unlike ==, it does not panic if their type cannot be compared.
func Identical[T any](a, b T) bool {
	return reflect.ValueOf(a) == reflect.ValueOf(b) // which compares addresses
}
