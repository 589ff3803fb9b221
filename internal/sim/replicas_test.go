package sim_test

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func playReplicas(t *testing.T, c sim.ReplicaCase, run sim.ReplicaRun, attempt time.Duration) (answered float64, p99 time.Duration) {
	synctest.Test(t, func(*testing.T) {
		start := time.Now()
		replicas := stub.Func(func(req *http.Request) (*http.Response, error) {
			port, _ := strconv.Atoi(req.URL.Port())
			share := run.FaultShare(time.Since(start))
			if c.Down != nil && share >= 0 && c.Down(port-1, run.Replicas, share) {
				return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
			}
			takes, status := c.Answer(port-1, share)
			return stub.After(takes, stub.Status(status))(req)
		})
		answered, p99 = run.Drive(resilienthttp.New(replicas, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Timeout.Attempt = attempt
			for i := range run.Replicas {
				p.Balance.Endpoints = append(p.Balance.Endpoints, fmt.Sprint("http://replica.test:", i+1))
			}
		})), c.Method, stub.URL)
	})
	return answered, p99
}

func TestBalancingMeetsItsTargets(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{2, 5, 50} {
		for _, c := range sim.ReplicaCases() {
			t.Run(fmt.Sprintf("%d replicas, %s", replicas, c.Name), func(t *testing.T) {
				run := sim.ReplicaRun{Replicas: replicas, PerSecond: 300, Length: 10 * time.Second}
				answered, p99 := playReplicas(t, c, run, 0)
				assert.GreaterOrEqual(t, answered, c.Answered)
				if c.Quick {
					assert.LessOrEqual(t, p99, 22*time.Millisecond)
				}
				if c.AnsweredIfCut > 0 {
					answered, _ = playReplicas(t, c, run, sim.ReadTimeout)
					assert.GreaterOrEqual(t, answered, c.AnsweredIfCut, "with Timeout.Attempt")
				}
			})
		}
	}
}

// With 50 calls in all, the call that finds the fault sets the 99th percentile, or is the 2% that are lost.
func TestBalancingNeedsFewCallsToLearnFrom(t *testing.T) {
	t.Parallel()
	for _, c := range sim.ReplicaCases() {
		t.Run(c.Name, func(t *testing.T) {
			answered, p99 := playReplicas(t, c, sim.ReplicaRun{Replicas: 5, PerSecond: 5, Length: 10 * time.Second}, 0)
			if c.Answered < 100 {
				assert.GreaterOrEqual(t, answered, 98.0)
				return
			}
			assert.GreaterOrEqual(t, answered, 100.0)
			if c.Quick {
				assert.LessOrEqual(t, p99, 200*time.Millisecond)
			}
		})
	}
}
