package bodies

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestAResumableBodyHasTheTimeLimitsOfAnyOther(t *testing.T) {
	const deadline, idle = 10 * time.Minute, 30 * time.Second
	stalls := stallAt(5, tagged)
	setIdle := func(p *policy) { p.Timeout.BodyIdle, p.Retry.BaseDelay = idle, 0 }
	for name, c := range map[string]struct {
		replies []stub.Func
		edit    func(*policy)
		took    time.Duration
		err     error
	}{
		"no validator":                    {replies: []stub.Func{stallAt(5, plain)}, took: deadline, err: context.DeadlineExceeded},
		"a strong tag":                    {replies: []stub.Func{stalls, tagged}, took: deadline, err: context.DeadlineExceeded},
		"a resumed part":                  {replies: []stub.Func{cutAt(5, tagged), stallAt(6, tagged), tagged}, took: deadline, err: context.DeadlineExceeded},
		"BodyIdle is set":                 {[]stub.Func{stallAt(5, plain)}, setIdle, idle, context.DeadlineExceeded},
		"BodyIdle is set, and it resumes": {[]stub.Func{stalls, tagged}, setIdle, idle, nil},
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
