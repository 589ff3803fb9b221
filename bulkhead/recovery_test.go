package bulkhead_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestRecoveryIsNoticedWhileHungCallsHoldEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each, outage = 100 * time.Millisecond, 2 * time.Minute
		host := stub.NewHost(stub.Hang())
		rt := bulkhead.New(host)
		time.AfterFunc(outage, func() { host.Play(stub.Status(200)) })
		results := stub.Paced(int((outage+10*time.Second)/each), each, func(int) stub.Result {
			return stub.GetWithin(time.Hour, rt, stub.URL)
		})
		for _, got := range results[(outage+5*time.Second)/each:] {
			assert.Equal(t, 200, got.Status)
		}
	})
}
