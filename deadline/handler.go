package deadline

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// maxMargin is the most time that is kept back for the answer's way home.
const maxMargin = 100 * time.Millisecond

// Handler returns a handler that runs next under the deadline that the request
// carries in either header. It keeps back a tenth of the time, at most 100 ms, so
// that next can still answer a caller who is listening. A grpc-timeout of 0 has
// already expired; any other value that is not a positive time is ignored.
//
// No request gets longer than limit, whatever it asks for and also if it asks
// for nothing. A limit of 0 sets none. Handler panics if limit is not valid.
//
// Only the context ends: next writes the response, as ever.
func Handler(next http.Handler, limit time.Duration) http.Handler {
	if err := config.Span("limit", limit); err != nil {
		panic(fmt.Errorf("deadline: %w", err))
	}
	limit = cmp.Or(limit, unlimited)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if left := min(granted(r.Header), limit); left != unlimited {
			ctx, cancel := context.WithTimeout(r.Context(), left)
			defer cancel()
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

// granted returns the time that the caller has left, less the margin.
func granted(fields http.Header) time.Duration {
	left := min(HeaderMillis.read(fields), HeaderGRPC.read(fields))
	if left == unlimited {
		return unlimited
	}
	return left - min(left/10, maxMargin)
}
