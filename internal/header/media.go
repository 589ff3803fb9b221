package header

import (
	"net/http"
	"slices"
	"strings"
)

// streamTypes is read and never written.
var streamTypes = []string{
	"text/event-stream", "multipart/x-mixed-replace", "application/x-ndjson", "application/ndjson",
	"application/jsonl", "application/x-jsonlines", "application/json-seq", "application/stream+json",
	"application/vnd.amazon.eventstream", "application/vnd.docker.raw-stream", "application/vnd.docker.multiplexed-stream",
}

// IsStream reports whether the Content-Type declares a stream.
func IsStream(h http.Header) bool {
	media, params := contentType(h)
	return slices.Contains(streamTypes, media) || isRPC(media) || strings.Contains(params, "stream=") // as Kubernetes marks a watch
}

// IsRPC reports whether the Content-Type is gRPC's, or that of a Connect stream.
func IsRPC(h http.Header) bool {
	media, _ := contentType(h)
	return isRPC(media)
}

func isRPC(media string) bool {
	return strings.HasPrefix(media, "application/grpc") || strings.HasPrefix(media, "application/connect+")
}

// contentType returns the media type, in lower case, and its parameters.
func contentType(h http.Header) (media, params string) {
	media, params, _ = strings.Cut(strings.Join(h["Content-Type"], ";"), ";")
	return strings.ToLower(strings.TrimSpace(media)), params
}
