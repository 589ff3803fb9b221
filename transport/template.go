package transport

import "net/http"

// Template returns a transport with the settings that all of b's pools share, so
// that the decorators can tell how it picks a proxy. It must not be changed.
func (b *base) Template() *http.Transport { return b.usual }
