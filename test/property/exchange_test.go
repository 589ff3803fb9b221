package property_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// exchange is a request, and what a server answers to it.
type exchange struct {
	Method, Target, Host string
	Header, Trailer      http.Header
	Body                 string // how the body is given: see request
	Size                 int
	Close                bool

	Redirect int // a status that comes first, or 0
	Status   int
	Reply    reply
}

type reply struct {
	Header, Trailer       http.Header
	Size                  int
	Gzip, Flush, Announce bool // Announce names the trailers in advance
}

const largest = 1<<20 + 1

var (
	// Sizes lie on both sides of the limits for tracking, holding and storing a body.
	sizes = rapid.OneOf(rapid.IntRange(0, 5000), rapid.SampledFrom([]int{64 << 10, 64<<10 + 1, largest}))

	ownFields = rapid.Custom(func(t *rapid.T) [2]string {
		return [2]string{
			rapid.StringMatching(`[xX]-[a-cA-C]{1,2}`).Draw(t, "name"),
			rapid.StringMatching(`([!-~é]([ -~]{0,12}[!-~])?)?`).Draw(t, "value"),
		}
	})
	requestFields = rapid.OneOf(ownFields, rapid.SampledFrom([][2]string{
		{"Authorization", "Bearer a"}, {"Cookie", "a=b"}, {"User-Agent", ""}, {"Accept", "text/event-stream"},
		{"Accept-Encoding", "gzip"}, {"Accept-Encoding", "identity"}, {"Range", "bytes=0-9"}, {"Te", "trailers"},
		{"Idempotency-Key", "k"}, {"Idempotency-Key", ""}, {"X-Idempotency-Key", `""`}, {"If-None-Match", "*"},
		{"Expect", "100-continue"}, {"Cache-Control", "no-store"}, {"Content-Type", "application/grpc"},
	}))
	replyFields = rapid.OneOf(ownFields, rapid.SampledFrom([][2]string{
		{"Content-Type", "application/json"}, {"Content-Type", "text/event-stream"}, {"Set-Cookie", "a=b"},
		{"Cache-Control", "max-age=60"}, {"Cache-Control", "no-store"}, {"Vary", "*"}, {"Vary", "User-Agent"},
		{"Age", "7"}, {"Etag", `"a"`}, {"Retry-After", "0"}, {"Retry-After", "86400"}, {"Cache-Status", "cdn; hit"},
		{"Ratelimit", `"all";r=900;t=1`}, {"X-Ratelimit-Remaining", "soon"},
	}))
)

func drawHeader(t *rapid.T, label string, fields *rapid.Generator[[2]string], most int) http.Header {
	h := http.Header{}
	for _, f := range rapid.SliceOfNDistinct(fields, 0, most, func(f [2]string) string { return strings.ToLower(f[0]) }).Draw(t, label) {
		h[f[0]] = []string{f[1]}
		if rarely(t, "repeated") {
			h[f[0]] = []string{f[1], f[1]}
		}
	}
	return h
}

func drawExchange(t *rapid.T) exchange {
	return exchange{
		Method:  oneOf(t, "method", "GET", "POST", "PUT", "", "HEAD", "DELETE", "PATCH", "OPTIONS", "QUERY", "PURGE", "report"),
		Target:  rapid.StringMatching(`(/(a|healthz|12|%2F|a\.b|é|)){0,3}(\?(a=1|b=%20|&|;){0,3})?`).Draw(t, "target"),
		Host:    oneOf(t, "host", "", "Other.Test:81"),
		Header:  drawHeader(t, "header", requestFields, 6),
		Trailer: drawHeader(t, "trailer", ownFields, 2),
		Body:    oneOf(t, "body", "nil", "NoBody", "bytes", "stream", "sized stream", "replayable stream"),
		Size:    sizes.Draw(t, "size"),
		Close:   rarely(t, "close"),

		Redirect: oneOf(t, "redirect", 0, 0, 0, 0, 302, 307),
		Status:   oneOf(t, "status", 200, 200, 200, 503, 201, 204, 206, 304, 400, 401, 404, 408, 409, 429, 500, 501, 799),
		Reply: reply{
			Header:   drawHeader(t, "reply header", replyFields, 5),
			Trailer:  drawHeader(t, "reply trailer", ownFields, 2),
			Size:     sizes.Draw(t, "reply size"),
			Gzip:     rarely(t, "gzip"),
			Flush:    rapid.Bool().Draw(t, "flush"),
			Announce: rapid.Bool().Draw(t, "announce"),
		},
	}
}

// noise is bytes in which a lost, doubled or moved piece shows. Every body is a prefix of it.
var noise = func() []byte {
	b := make([]byte, largest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

func (e exchange) request(ctx context.Context, base string) *http.Request {
	var text []byte
	if e.Body != "nil" && e.Body != "NoBody" {
		text = noise[:e.Size]
	}
	req := stub.Request(ctx, e.Method, base+e.Target, string(text))
	req.Method, req.Host, req.Header, req.Close = e.Method, e.Host, e.Header.Clone(), e.Close
	switch e.Body {
	case "nil":
		req.Body, req.GetBody = nil, nil
	case "sized stream":
		req.GetBody = nil
	case "stream", "replayable stream":
		open := func() (io.ReadCloser, error) { return io.NopCloser(io.MultiReader(bytes.NewReader(text))), nil }
		req.Body, _ = open()
		req.GetBody, req.ContentLength, req.Trailer = open, -1, e.Trailer.Clone()
		if e.Body == "stream" {
			req.GetBody = nil
		}
	}
	return req
}

func (e exchange) answer(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h["Date"] = nil
	if e.Redirect != 0 && !r.URL.Query().Has("moved") {
		h.Set("Location", r.URL.EscapedPath()+"?moved")
		w.WriteHeader(e.Redirect)
		return
	}
	maps.Copy(h, e.Reply.Header)
	text := noise[:e.Reply.Size]
	if e.Reply.Gzip {
		h.Set("Content-Encoding", "gzip")
		text = gzipped(text)
	}
	prefix := http.TrailerPrefix
	if !e.Reply.Flush {
		h.Set("Content-Length", strconv.Itoa(len(text)))
	} else if e.Reply.Announce {
		prefix, h["Trailer"] = "", slices.Sorted(maps.Keys(e.Reply.Trailer))
	}
	w.WriteHeader(e.Status)
	if e.Reply.Flush {
		w.(http.Flusher).Flush()
	}
	_, _ = w.Write(text) // refused for a 204 and a 304, and by a hedge's loser
	if e.Reply.Flush {
		for name, values := range e.Reply.Trailer {
			h[prefix+http.CanonicalHeaderKey(name)] = values
		}
	}
}

func gzipped(text []byte) []byte {
	var b bytes.Buffer
	z, _ := gzip.NewWriterLevel(&b, gzip.NoCompression) // the level is valid, and a Buffer takes every write
	_, _ = z.Write(text)
	_ = z.Close()
	return b.Bytes()
}
