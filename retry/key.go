package retry

import (
	"crypto/rand"
	"fmt"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// withNewKey returns a copy of req with a random UUID as its key.
func withNewKey(req *http.Request) *http.Request {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return header.With(req, keyHeader, fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
}
