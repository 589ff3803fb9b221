package header_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

func TestCarriedCookieIsNotDoubled(t *testing.T) {
	resp := &http.Response{Header: http.Header{"Set-Cookie": {"b=2"}, "Etag": {"1"}}}
	header.CarryCookies(resp, []string{"a=1", "b=1", "b=2"})
	assert.Equal(t, []string{"a=1", "b=1", "b=2"}, header.Cookies(resp))
	assert.Equal(t, "1", resp.Header.Get("Etag"))
}
