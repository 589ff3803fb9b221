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
		results := stub.Together(int((outage+10*time.Second)/each), func(i int) stub.Result {
			time.Sleep(time.Duration(i) * each)
			return stub.GetWithin(time.Hour, rt, stub.URL)
		})
		for _, got := range results[(outage+5*time.Second)/each:] {
			assert.Equal(t, 200, got.Status)
		}
	})
}
