package connections_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func sayWhich(i int, w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, i) }

func spread(p *policy) { p.Balance.Spread, p.Retry.Disabled = true, true }

// It takes the 10 s between two lookups, since a bubble cannot hold a resolver and real sockets.
func TestSpreadFollowsANameWithOneAddress(t *testing.T) {
	short.Skip(t, "takes 10 s of real time")
	t.Parallel()
	set := replicas.Start(t, 2, true, sayWhich)
	set.Set(0, set.Addrs[0])
	rt := ours(set.Transport(), spread)
	require.Equal(t, "0", stub.Get(t.Context(), rt, set.URL).Content)
	set.Set(0, set.Addrs[1])
	require.Eventually(t, func() bool {
		got := stub.Get(t.Context(), rt, set.URL)
		assertAnswered(t, got)
		return got.Content == "1" && set.Open.Load() == 1
	}, time.Minute, 50*time.Millisecond)
	assert.Equal(t, rt.Hosts()[0].Host, rt.Hosts()[0].Endpoints[0].Endpoint, "it is still shown by its name")
}

func TestSpreadFindsTheNewAddressAtOnceIfTheOnlyOneIsGone(t *testing.T) {
	set := replicas.Start(t, 2, false, sayWhich)
	set.Set(0, set.Addrs[0])
	rt := ours(set.Transport(), spread)
	require.Equal(t, "0", stub.Get(t.Context(), rt, set.URL).Content)
	set.Set(0, set.Addrs[1])
	set.Down(0)
	got := stub.Get(t.Context(), rt, set.URL)
	assert.Equal(t, "1", got.Content, got.Err)
}

// net/http dials such a name in its ASCII form.
func TestAddressesOfANameThatIsNotASCIIAreChosenToo(t *testing.T) {
	set := replicas.Start(t, 2, false, func(i int, w http.ResponseWriter, r *http.Request) {
		if i == 0 {
			byPath(w, r)
		}
		sayWhich(i, w, r)
	})
	url := strings.Replace(set.URL, replicas.Name, "Bücher.test", 1)
	t.Run("after a failure", func(t *testing.T) {
		rt := ours(set.Transport())
		fail(t, rt, url)
		assert.Equal(t, "1", stub.Get(t.Context(), rt, url).Content)
	})
	t.Run("under Spread", func(t *testing.T) {
		rt, answerers := ours(set.Transport(), spread), map[string]bool{}
		for i := 0; i < 200 && len(answerers) < 2; i++ {
			answerers[stub.Get(t.Context(), rt, url).Content] = true
		}
		assert.Equal(t, map[string]bool{"0": true, "1": true}, answerers)
	})
}

func TestIPAddressIsNotPinned(t *testing.T) {
	set := replicas.Start(t, 1, false, sayWhich)
	req := stub.Request(t.Context(), http.MethodGet, strings.Replace(set.URL, replicas.Name, set.Addrs[0].String(), 1), "")
	pins, err := transport.NewBase(set.Transport(), idle).(dial.Resolver).Pins(req)
	require.NoError(t, err)
	assert.Empty(t, pins)
}

func TestEachAddressUnderSpreadObeysTheAge(t *testing.T) {
	set := replicas.Start(t, 2, true, func(i int, w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, i, " ", r.RemoteAddr) })
	rt := ours(set.Transport(), spread, func(p *policy) { p.MaxConnectionAge = 20 * time.Millisecond })
	conns := map[string]map[string]bool{"0": {}, "1": {}}
	require.Eventually(t, func() bool {
		if replica, conn, ok := strings.Cut(stub.Get(t.Context(), rt, set.URL).Content, " "); assert.True(t, ok) {
			conns[replica][conn] = true
		}
		return len(conns["0"]) > 3 && len(conns["1"]) > 3
	}, time.Minute, time.Millisecond)
}
