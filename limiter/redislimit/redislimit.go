// Package redislimit keeps the rate limits of a fleet in Redis or Valkey.
//
// Give a [Store] to a host's Limiter.Fleet.Store, and its Rate, Burst and Windows
// hold for all the replicas that use the same server and prefix.
package redislimit

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/resilienthttp/resilienthttp/limiter"
)

// openTimeout is the longest that Open waits for the server.
const openTimeout = 5 * time.Second

// Config says how to reach the server and what to call the keys.
type Config struct {
	// Prefix starts each key. Fleets that have separate quotas with one host
	// need different ones. The default is "resilienthttp".
	Prefix string

	// Cluster says that the URL names a node of a Redis Cluster. More nodes may
	// follow as "?addr=host:port&addr=host:port".
	Cluster bool

	// TLS, if it is not nil, replaces the settings that a rediss URL stands for.
	TLS *tls.Config

	// MayBeDown lets Open succeed if the server cannot be reached, so that a
	// replica can start during an outage. A wrong address then shows only in
	// metrics and logs. A server that answers and denies access is still an error.
	MayBeDown bool
}

// Store is a [limiter.Store]. It is safe for concurrent use, and one serves any
// number of hosts and clients.
type Store struct {
	client redis.UniversalClient
	prefix string
	sha    string
}

var _ limiter.Store = (*Store)(nil)

// Open connects to the server at url, such as "redis://user:password@host:6379/0"
// or "rediss://host", and makes a trial booking. It fails within 5 s if the
// address, the password or the permissions are wrong. Its errors hold no password.
//
// A URL with a master_name names Redis Sentinels, in the form that go-redis reads:
// "redis://:sentinel-password@s1:26379?addr=s2:26379&master_name=main&password=master-password".
func Open(ctx context.Context, url string, edits ...func(*Config)) (*Store, error) {
	cfg := Config{Prefix: "resilienthttp"}
	for _, edit := range edits {
		if edit != nil {
			edit(&cfg)
		}
	}
	client, addr, err := connect(url, &cfg)
	if err != nil {
		return nil, fmt.Errorf("redislimit: bad URL, want redis://[user:password@]host[:port][/db]: %w", err)
	}
	s := &Store{client: client, prefix: cfg.Prefix + ":" + format + ":", sha: redis.NewScript(script).Hash()}
	if err := s.try(ctx, &cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("redislimit: cannot use the server at %s: %w", addr, err), client.Close())
	}
	return s, nil
}

// try books a turn under a name that no host has.
func (s *Store) try(ctx context.Context, cfg *Config) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if !cfg.Cluster {
		// A cluster's node would serve the keys that happen to be its own, and no others.
		if s.client.Do(ctx, "cluster", "myid").Err() == nil {
			return errors.New("it is a node of a cluster, so set Config.Cluster")
		}
	}
	_, _, err := s.Book(ctx, limiter.Booking{Rate: 1e6, Burst: 1e6, Count: 1})
	switch {
	case err == nil, cfg.MayBeDown && isOutage(err):
		return nil
	case errors.Is(err, redis.Nil):
		return errors.New("the sentinels know no master of that name")
	case redis.HasErrorPrefix(err, "unknown command") && s.client.Do(ctx, "sentinel", "masters").Err() == nil:
		return errors.New("it is a sentinel, so add ?master_name= to the URL")
	}
	return err
}

func isOutage(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return !answered || redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err) ||
		redis.IsReadOnlyError(err) || redis.IsOOMError(err) || redis.IsMaxClientsError(err)
}

// Close closes the connections. Hosts that still use s go on as in an outage.
func (s *Store) Close() error { return s.client.Close() }
