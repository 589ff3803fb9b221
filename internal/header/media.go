package header

import (
	"net/http"
	"strings"
)

// streamTypes is read and never written.
var streamTypes = [...]string{
	"text/event-stream", "multipart/x-mixed-replace", "application/x-ndjson", "application/ndjson",
	"application/jsonl", "application/x-jsonlines", "application/json-seq", "application/stream+json",
	"application/vnd.amazon.eventstream", "application/vnd.docker.raw-stream", "application/vnd.docker.multiplexed-stream",
}

// IsStream reports whether the Content-Type declares a stream.
func IsStream(h http.Header) bool {
	media, params := contentType(h)
	for _, stream := range &streamTypes {
		if Is(media, stream) {
			return true
		}
	}
	return isRPC(media) || strings.Contains(params, "stream=") // as Kubernetes marks a watch
}

// IsRPC reports whether the Content-Type is gRPC's, or that of a Connect stream.
func IsRPC(h http.Header) bool {
	media, _ := contentType(h)
	return isRPC(media)
}

func isRPC(media string) bool {
	const family = "application/"
	subtype := media[min(len(family), len(media)):] // which tells the most, so it is compared first
	return (hasPrefix(subtype, "grpc") || hasPrefix(subtype, "connect+")) && hasPrefix(media, family)
}

func hasPrefix(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

func contentType(h http.Header) (media, params string) {
	values := h["Content-Type"]
	if len(values) == 0 {
		return "", ""
	}
	media, params, _ = strings.Cut(values[0], ";")
	return strings.TrimSpace(media), params
}
