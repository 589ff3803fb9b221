package resume

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// webBegan is the year before which a Last-Modified is taken for a placeholder. Reproducible
// builds date every file 1970, 1980 or 1985, and a server may make its ETag from that date.
const webBegan = 1990

// content is what a response says of which bytes it carries. It is a copy, since
// the caller may change the header.
type content struct {
	ETag     string
	Modified string // the Last-Modified, if there is one
	Served   string // the Date
	Encoding string
	Length   int64 // -1 if unknown
	// Decoded says that net/http decompresses the body, so what is read is not what a range counts.
	Decoded bool
}

// contentOf returns the content of resp. It is zero unless resp has a strong ETag.
func contentOf(resp *http.Response) content {
	tag := header.First(resp.Header, "Etag")
	if len(tag) <= 2 || tag[0] != '"' || tag[len(tag)-1] != '"' {
		return content{}
	}
	return content{
		ETag:     tag,
		Modified: header.First(resp.Header, "Last-Modified"),
		Served:   header.First(resp.Header, "Date"),
		Encoding: header.First(resp.Header, "Content-Encoding"),
		Length:   resp.ContentLength,
		Decoded:  resp.Uncompressed,
	}
}

// reliable reports whether any later change to the content can be trusted to change its ETag.
// Nginx makes its ETag from the size and the second of the last
// change, so a file that is served in that very second may be rewritten under the same ETag.
func (c *content) reliable() bool {
	if c.Modified == "" {
		return true
	}
	modified, _ := header.Date(c.Modified) // the year 1, if it is no date
	served, _ := header.Date(c.Served)
	return modified.Year() >= webBegan && served.Sub(modified) >= time.Second
}

// hasRanges reports whether a range that is fetched later can fit this body. What
// is compressed on the fly may never be alike twice.
func (c *content) hasRanges() bool { return !c.Decoded && (c.Encoding == "" || c.Length >= 0) }

// sameVersion reports whether later has the same bytes as c, by all but its length.
// A 206 may leave out the Last-Modified (RFC 9110, 15.3.7).
func (c *content) sameVersion(later content) bool {
	before, _ := header.Date(c.Modified)
	after, dated := header.Date(later.Modified)
	sameDate := !dated || after.Equal(before)
	return sameDate && later.ETag == c.ETag && later.Encoding == c.Encoding && later.Decoded == c.Decoded
}

// remainder reads a 206 that runs to the end of its resource. It returns the offset
// of the body's first byte and the size of the resource, or false for any other response.
func remainder(resp *http.Response) (from, size int64, ok bool) {
	var last int64
	span := strings.ToLower(strings.Replace(resp.Header.Get("Content-Range"), "=", " ", 1))
	_, err := fmt.Sscanf(span, "bytes %d-%d/%d", &from, &last, &size)
	lengthFits := resp.ContentLength < 0 || resp.ContentLength == size-from
	return from, size, err == nil && resp.StatusCode == http.StatusPartialContent && last == size-1 && lengthFits
}
