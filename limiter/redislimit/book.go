package redislimit

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/resilienthttp/resilienthttp/limiter"
)

// format is in every key. It must change if the script stores anything that an earlier one would misread.
const format = "v1"

//go:embed book.lua
var script string

// longest keeps the script's microseconds within what a Lua number holds exactly.
const longest = 50 * 365 * 24 * time.Hour

// Book implements [limiter.Store], in one round trip once the server has the script.
func (s *Store) Book(ctx context.Context, b limiter.Booking) (turns []time.Duration, next time.Duration, err error) {
	var interval float64
	if b.Rate > 0 {
		interval = min(1e6/b.Rate, float64(longest.Microseconds())/float64(b.Burst))
	}
	// The script always has a tally for the rate, and ignores it if there is no rate.
	tallies := make([]limiter.Tally, 1+len(b.Windows))
	first := max(len(tallies)-len(b.Tallies), 0)
	copy(tallies[first:], b.Tallies)
	args := []any{1, s.prefix + b.Host, b.Count, min(b.Within, limiter.MaxAhead).Microseconds(), limiter.MaxAhead.Microseconds(), interval, b.Burst, tallies[0].Unbooked, tallies[0].AtLeast}
	for i, w := range b.Windows {
		args = append(args, w.Count, min(w.Per, longest).Microseconds(), tallies[i+1].Unbooked, tallies[i+1].AtLeast)
	}

	reply, err := s.run(ctx, "evalsha", s.sha, args)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		reply, err = s.run(ctx, "eval", script, args)
	}
	switch {
	case isDenial(err):
		return nil, 0, fmt.Errorf("%w: %w", limiter.ErrDenied, err)
	case err != nil:
		return nil, 0, err
	case len(reply) <= 3*len(tallies):
		return nil, 0, errors.New("redislimit: the script's reply is too short")
	}
	for i := first; i < len(tallies); i++ {
		t := &b.Tallies[i-first]
		t.Filled, t.Used, t.Reset, t.Freed = true, int(reply[1+3*i]), time.Duration(reply[2+3*i])*time.Microsecond, int(reply[3+3*i])
	}
	for _, micros := range reply[1+3*len(tallies):] {
		turns = append(turns, time.Duration(micros)*time.Microsecond)
	}
	return turns, time.Duration(reply[0]) * time.Microsecond, nil
}

func (s *Store) run(ctx context.Context, command, script string, args []any) ([]int64, error) {
	cmd := redis.NewCmd(ctx, append([]any{command, script}, args...)...)
	cmd.SetFirstKeyPos(3)
	if err := s.client.Process(ctx, once{cmd}); err != nil {
		return nil, err
	}
	return cmd.Int64Slice()
}

// once is a command that a cluster client may redirect but not repeat. A
// repeat after a lost reply would book the turns twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// isDenial also knows how each server words a command that the script may not run.
func isDenial(err error) bool {
	return err != nil && (redis.IsAuthError(err) || redis.IsPermissionError(err) ||
		redis.HasErrorPrefix(err, "The user executing the script") || redis.HasErrorPrefix(err, "ACL failure"))
}
