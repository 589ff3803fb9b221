package header

import (
	"net/http"
	"strings"
)

// IsStream reports whether the Content-Type declares a stream.
func IsStream(h http.Header) bool {
	media, params := contentType(h)
	switch media {
	case "text/event-stream", "multipart/x-mixed-replace", "application/x-ndjson", "application/ndjson",
		"application/jsonl", "application/x-jsonlines", "application/json-seq", "application/stream+json",
		"application/vnd.amazon.eventstream", "application/vnd.docker.raw-stream", "application/vnd.docker.multiplexed-stream":
		return true
	}
	return isRPC(media) || strings.Contains(params, "stream=") // as Kubernetes marks a watch
}

// IsRPC reports whether the Content-Type is gRPC's, or that of a Connect stream.
func IsRPC(h http.Header) bool {
	media, _ := contentType(h)
	return isRPC(media)
}

func isRPC(media string) bool {
	return strings.HasPrefix(media, "application/grpc") || strings.HasPrefix(media, "application/connect+")
}

func contentType(h http.Header) (media, params string) {
	values := h["Content-Type"]
	if len(values) == 0 {
		return "", ""
	}
	media, params, _ = strings.Cut(values[0], ";")
	return strings.ToLower(strings.TrimSpace(media)), params
}
