package interop

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http/httptrace"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
)

// The default covers one renewal of the session. `make soak` also outlasts Consul's longest usual poll, of 5 minutes.
var hold = flag.Duration("hold", 6*time.Second, "how long a Consul lock is held")

const consulConfig = `
bind_addr = "127.0.0.1"
client_addr = "127.0.0.1"
node_name = "test"
log_level = "warn"
disable_update_check = true
disable_anonymous_signature = true
connect { enabled = false }
limits { http_max_conns_per_client = 2000 }
ports { http = %s, server = %s, serf_lan = %s, serf_wan = -1, dns = -1, grpc = -1 }
`

// startConsul returns the address of a new Consul, once that can make sessions.
func startConsul(t *testing.T) string {
	path := program.FindConda(t, "consul")
	t.Parallel()
	port := func(addr string) string {
		_, port, _ := net.SplitHostPort(addr)
		return port
	}
	addr := program.FreeAddr(t)
	config := fmt.Appendf(nil, consulConfig, port(addr), port(program.FreeAddr(t)), port(program.FreeAddr(t)))
	program.StartWithEnv(t, []string{"CHECKPOINT_DISABLE=1"}, addr, path, "agent", "-dev", "-config-file", writeFile(t, "consul.hcl", config))
	c := consulClient(t, plainSide, addr)
	eventually(t, "Consul makes a session", func() bool {
		_, _, err := c.Session().Create(nil, nil)
		return err == nil
	})
	return addr
}

func consulClient(t *testing.T, s side, addr string) *consul.Client {
	c, err := consul.NewClient(&consul.Config{Address: addr, Scheme: "http", Token: "made-up", HttpClient: s.client(t)})
	require.NoError(t, err)
	return c
}

func newLock(t *testing.T, c *consul.Client) *consul.Lock {
	lock, err := c.LockOpts(&consul.LockOptions{Key: t.Name(), SessionTTL: "10s"})
	require.NoError(t, err)
	return lock
}

func put(t *testing.T, c *consul.Client, key, value string) {
	_, err := c.KV().Put(&consul.KVPair{Key: key, Value: []byte(value)}, nil)
	require.NoError(t, err)
}

// countingSends returns a context that adds to n each request that is written under it, resends too.
func countingSends(t *testing.T, n *atomic.Int64) context.Context {
	return httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaders: func() { n.Add(1) }})
}

func receive[T any](t *testing.T, what string, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		require.FailNow(t, "never happened", what)
	}
	return v
}

func TestAConsulLockIsHeldUntilItIsHandedOver(t *testing.T) {
	addr := startConsul(t)
	sideBySide(t, func(t *testing.T, s side) {
		c := consulClient(t, s, addr)
		leader, rival := newLock(t, c), newLock(t, c)
		lost, err := leader.Lock(nil)
		require.NoError(t, err)
		won := make(chan error, 1)
		go func() {
			_, err := rival.Lock(t.Context().Done())
			won <- err
		}()

		select {
		case <-lost:
			t.Fatal("the leader lost its lock")
		case err := <-won:
			t.Fatalf("the rival stopped waiting: %v", err)
		case <-time.After(*hold):
		}
		require.NoError(t, leader.Unlock())
		receive(t, "the leader sees that it has let go", lost)
		require.NoError(t, receive(t, "the rival gets the lock", won))
		require.NoError(t, rival.Unlock())
	})
}

func TestConsulWatchersSeeEachChangeAndHoldUpNoOtherCall(t *testing.T) {
	const watchers, changes = 150, 3
	addr := startConsul(t)
	sideBySide(t, func(t *testing.T, s side) {
		c, key := consulClient(t, s, addr), t.Name()
		put(t, c, key, "first")
		var sent atomic.Int64
		for change := range changes {
			_, meta, err := c.KV().Get(key, nil)
			require.NoError(t, err)
			poll, value := (&consul.QueryOptions{WaitIndex: meta.LastIndex}).WithContext(countingSends(t, &sent)), strconv.Itoa(change)
			var wg sync.WaitGroup
			t.Cleanup(wg.Wait)
			for range watchers {
				wg.Go(func() {
					if pair, _, err := c.KV().Get(key, poll); assert.NoError(t, err) {
						assert.Equal(t, value, string(pair.Value))
					}
				})
			}
			eventually(t, "every watcher is waiting", func() bool { return sent.Load() >= int64(watchers*(change+1)) })
			for range 20 {
				put(t, c, "other/"+key, value)
				pair, _, err := c.KV().Get("other/"+key, nil)
				require.NoError(t, err)
				assert.Equal(t, value, string(pair.Value))
			}
			put(t, c, key, value)
			wg.Wait()
		}
		assert.EqualValues(t, watchers*changes, sent.Load(), "each poll is sent once")
	})
}

func TestACutLinkToConsulEndsALockAndFailsEachPollUntilItIsMended(t *testing.T) {
	addr := startConsul(t)
	sideBySide(t, func(t *testing.T, s side) {
		l, key := linkTo(t, "http", addr), "watched/"+t.Name()
		c := consulClient(t, s, l.url)
		lost, err := newLock(t, c).Lock(nil)
		require.NoError(t, err)
		put(t, c, key, "before")
		_, meta, err := c.KV().Get(key, nil)
		require.NoError(t, err)
		poll := &consul.QueryOptions{WaitIndex: meta.LastIndex, WaitTime: 10 * time.Millisecond}
		_, _, err = c.KV().Get(key, poll) // an answer that a cache could repeat
		require.NoError(t, err)

		l.proxy.Stop()
		receive(t, "the leader learns that it may have lost the lock", lost)
		put(t, consulClient(t, plainSide, addr), key, "after")
		for _, query := range []*consul.QueryOptions{poll, nil} {
			_, _, err = c.KV().Get(key, query)
			assert.Error(t, err, "no old answer stands in for Consul's")
		}

		require.NoError(t, l.proxy.Start())
		var pair *consul.KVPair
		eventually(t, "a poll gets through", func() bool {
			pair, _, err = c.KV().Get(key, poll)
			return err == nil
		})
		assert.Equal(t, "after", string(pair.Value))
	})
}

func TestAConsulCommandWhoseAnswerIsLostRunsOnce(t *testing.T) {
	addr := startConsul(t)
	sideBySide(t, func(t *testing.T, s side) {
		l := linkTo(t, "http", addr)
		l.poison("limit_data", `"bytes": 0`)
		_, _, err := consulClient(t, s, l.url).Session().Create(&consul.SessionEntry{Name: t.Name()}, nil) // a PUT
		assert.Error(t, err)

		sessions, _, err := consulClient(t, plainSide, addr).Session().List(nil)
		require.NoError(t, err)
		made := map[string]int{}
		for _, session := range sessions {
			made[session.Name]++
		}
		assert.Equal(t, 1, made[t.Name()])
	})
}
