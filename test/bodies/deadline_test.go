package bodies

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestWithinADeadlineAStallIsCutOnlyToResumeIt(t *testing.T) {
	const deadline, idle = 10 * time.Minute, 30 * time.Second
	stalls := stallAt(5, tagged)
	for name, c := range map[string]struct {
		replies []stub.Func
		edit    func(*policy)
		took    time.Duration
		err     error
	}{
		"no validator":        {replies: []stub.Func{stallAt(5, plain)}, took: deadline, err: context.DeadlineExceeded},
		"a decompressed body": {replies: []stub.Func{stallAt(5, edited(tagged, decoded))}, took: deadline, err: context.DeadlineExceeded},
		"resuming is off":     {[]stub.Func{stalls}, func(p *policy) { p.Resume.Disabled = true }, deadline, context.DeadlineExceeded},
		"BodyIdle is set":     {[]stub.Func{stallAt(5, plain)}, func(p *policy) { p.Timeout.BodyIdle = idle }, idle, context.DeadlineExceeded},
		"a strong tag":        {replies: []stub.Func{stalls, rest()}, took: idle},
		"its rest stalls too": {replies: []stub.Func{stalls, stallAt(1, rest()),
			stub.Reply(206, text[6:], "ETag", `"v1"`, "Content-Range", "bytes 6-10/11")}, took: 2 * idle},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, _ := client(stub.NewHost(c.replies...), func(p *policy) {
				if c.edit != nil {
					c.edit(p)
				}
			})
			began := time.Now()
			assert.ErrorIs(t, stub.GetWithin(deadline, rt, stub.URL).Err, c.err)
			assert.Equal(t, c.took, time.Since(began))
		})
	}
}
