package policyfile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/resilienthttp/resilienthttp"
)

const pollEvery = 500 * time.Millisecond

// Watch reloads rt with inCode and then the file at path, once at the start and
// again after each change. It blocks until ctx ends, and returns the cause of that.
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
			file, bad := parse(data, path)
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
