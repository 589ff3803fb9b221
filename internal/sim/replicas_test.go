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

func playReplicas(t *testing.T, c sim.ReplicaCase, run sim.ReplicaRun) (answered float64, p99 time.Duration) {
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
				answered, p99 := playReplicas(t, c, sim.ReplicaRun{Replicas: replicas, PerSecond: 300, Length: 10 * time.Second})
				assert.GreaterOrEqual(t, answered, c.Answered)
				if c.Quick {
					assert.LessOrEqual(t, p99, 22*time.Millisecond)
				}
			})
		}
	}
}

// With 50 calls in all, the call that finds the fault sets the 99th percentile, or is 2% of the writes.
func TestBalancingNeedsFewCallsToLearnFrom(t *testing.T) {
	t.Parallel()
	for _, c := range sim.ReplicaCases() {
		t.Run(c.Name, func(t *testing.T) {
			answered, p99 := playReplicas(t, c, sim.ReplicaRun{Replicas: 5, PerSecond: 5, Length: 10 * time.Second})
			assert.GreaterOrEqual(t, answered, map[string]float64{"": 100, http.MethodPost: 98}[c.Method])
			if c.Quick {
				assert.LessOrEqual(t, p99, 200*time.Millisecond)
			}
		})
	}
}
