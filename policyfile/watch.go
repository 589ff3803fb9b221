package policyfile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/resilienthttp/resilienthttp"
)

const pollEvery = 500 * time.Millisecond

// Watch keeps rt in step with the file at path: it reloads rt once at the start, and again after each
// change. It blocks until ctx ends, and returns the cause of that.
//
// The file takes the place of the one that rt has from the same path, or else of its last from [Parse].
// The policies from rt's other options stay, so inCode is not needed.
// Any edits in inCode replace rt's own for the same host or route, and run before the file's.
//
// It reads the file twice a second, following symbolic links. To let a write finish, it acts
// only once two reads in a row have found the same content. While the file is bad, empty or
// missing, the last good policies stay, and rt's logger and metrics say so.
func Watch(ctx context.Context, rt *resilienthttp.Transport, path string, inCode ...resilienthttp.Option) error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var previous, handled string
	for {
		data, err := read(path)
		found := fmt.Sprintln(err, string(data))
		if found == previous && found != handled {
			f := parse(data, path)
			f.Watched = true
			file, bad := f.option()
			_ = rt.Reload(resilienthttp.WithOptions(inCode...), file, resilienthttp.WithError(cmp.Or(err, bad))) // Reload tells the observers of any error
			handled = found
		}
		previous = found
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
