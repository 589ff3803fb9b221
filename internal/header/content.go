package header

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Content is what a response says of which bytes it carries. It is a copy, since
// the caller may change the header, and it is parsed only if the body breaks.
type Content struct {
	// Validator is the ETag or, if there is none, the Last-Modified.
	Validator string
	// Date is the response's own, and is set only beside a Last-Modified.
	Date     string
	Encoding string
	Range    string // the Content-Range of a 206
	Length   int64  // -1 if unknown
	// Decoded says that net/http decompresses the body, so what is read is not what a range counts.
	Decoded bool
}

// ContentOf returns the Content of resp. It is zero unless resp is a 200 or a 206 with a validator.
func ContentOf(resp *http.Response) (c Content) {
	first := func(name string) string {
		if values := resp.Header[name]; len(values) > 0 {
			return strings.TrimSpace(values[0])
		}
		return ""
	}
	if c.Validator = first("Etag"); c.Validator == "" {
		if c.Validator = first("Last-Modified"); c.Validator == "" {
			return Content{}
		}
		c.Date = first("Date")
	}
	if resp.StatusCode == http.StatusPartialContent {
		c.Range = first("Content-Range")
	}
	if resp.StatusCode != http.StatusOK && c.Range == "" {
		return Content{}
	}
	c.Encoding, c.Length, c.Decoded = first("Content-Encoding"), resp.ContentLength, resp.Uncompressed
	return c
}

// HasStrongTag reports whether the validator is a strong ETag.
func (c *Content) HasStrongTag() bool {
	return len(c.Validator) > 2 && c.Validator[0] == '"' && c.Validator[len(c.Validator)-1] == '"'
}

// hasStrongDate reports whether the validator is a date that is too old for a
// later change to share it (RFC 9110, 8.8.2.2).
func (c *Content) hasStrongDate() bool {
	modified, ok := Date(c.Validator)
	date, _ := Date(c.Date)
	return ok && date.Sub(modified) >= time.Second
}

// HasRanges reports whether a range that is fetched later could be proved to fit this
// body. What is compressed on the fly may never be alike twice.
func (c *Content) HasRanges() bool {
	onTheFly := c.Decoded || c.Encoding != "" && c.Length < 0
	return !onTheFly && (c.HasStrongTag() || c.hasStrongDate())
}

// Span returns the offset of the body's first byte, the offset past its last, and the
// size of the whole resource. Each of the last two is -1 if unknown.
func (c *Content) Span() (start, end, size int64, ok bool) {
	if c.Range == "" {
		return 0, c.Length, c.Length, true
	}
	rest, inBytes := strings.CutPrefix(strings.ToLower(c.Range), "bytes")
	from, rest, _ := strings.Cut(rest, "-")
	to, total, _ := strings.Cut(rest, "/")
	ok = inBytes
	number := func(text string) int64 {
		n, err := strconv.ParseUint(strings.Trim(text, " ="), 10, 62)
		ok = ok && err == nil
		return int64(n)
	}
	start, end, size = number(from), number(to)+1, number(total)
	return start, end, size, ok && end <= size && (c.Length < 0 || c.Length == end-start)
}
