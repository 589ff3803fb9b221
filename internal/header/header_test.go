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
