package header_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

func TestGetFindsAKeyInAnyLetterCase(t *testing.T) {
	assert.Equal(t, "1", header.Get(http.Header{"if-match": {" 1 "}}, "If-Match"))
}

func TestStreamsAreKnownByTheirContentType(t *testing.T) {
	for contentType, stream := range map[string]bool{
		"Text/Event-Stream; charset=utf-8": true, "application/grpc+proto": true, "application/connect+json": true,
		"application/vnd.kubernetes.protobuf;stream=watch": true, "application/json": false,
	} {
		assert.Equal(t, stream, header.IsStream(http.Header{"Content-Type": {contentType}}), contentType)
	}
}

func TestCarriedCookieIsNotDoubled(t *testing.T) {
	resp := &http.Response{Header: http.Header{"Set-Cookie": {"b=2"}, "Etag": {"1"}}}
	header.CarryCookies(resp, []string{"a=1", "b=1", "b=2"})
	assert.Equal(t, []string{"a=1", "b=1", "b=2"}, header.Cookies(resp))
	assert.Equal(t, "1", resp.Header.Get("Etag"))
}
