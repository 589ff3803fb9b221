package redislimit

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// connect returns a client that tries everything once and keeps to the deadline
// of its context. By default, go-redis does neither.
func connect(rawURL string, cfg *Config) (client redis.UniversalClient, addr string, err error) {
	rawURL = strings.TrimSpace(rawURL)
	// The parsers quote what they cannot read, which may be a part of the password.
	u, err := url.Parse(rawURL)
	switch {
	case err != nil, strings.Contains(u.Opaque+u.Path+u.RawQuery+u.Fragment, "@"):
		return nil, "", errors.New("it cannot be parsed; special characters in a password must be percent-encoded")
	case u.Host == "" && u.Scheme != "unix":
		return nil, "", errors.New("it has no scheme or no host")
	}
	if u.Query().Has("master_name") {
		return connectSentinels(rawURL, cfg)
	}
	quiet := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if cfg.Cluster {
		o, err := redis.ParseClusterURL(rawURL)
		if err != nil {
			return nil, "", err
		}
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
		o.TLSConfig, o.MaintNotificationsConfig = cmp.Or(cfg.TLS, o.TLSConfig), quiet
		o.DisableRoutingPolicies, o.ClusterStateReloadInterval = true, 5*time.Second // to find a frozen node's successor
		return redis.NewClusterClient(o), strings.Join(o.Addrs, ", "), nil
	}
	o, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, "", err
	}
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
	o.TLSConfig, o.MaintNotificationsConfig = cmp.Or(cfg.TLS, o.TLSConfig), quiet
	return redis.NewClient(o), o.Addr, nil
}

// connectSentinels returns a client that asks sentinels where the master is, and follows a failover.
func connectSentinels(rawURL string, cfg *Config) (client redis.UniversalClient, addr string, err error) {
	o, err := redis.ParseFailoverURL(rawURL)
	switch {
	case err != nil:
		return nil, "", err
	case o.MasterName == "":
		return nil, "", errors.New("master_name is empty")
	case cfg.Cluster || o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
		return nil, "", errors.New("bookings go to one master, so master_name rules out Config.Cluster and reading from replicas")
	}
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
	if o.TLSConfig != nil {
		o.TLSConfig.ServerName = "" // check each server under its own name, not the first sentinel's
	}
	o.TLSConfig = cmp.Or(cfg.TLS, o.TLSConfig)
	return redis.NewFailoverClient(o), fmt.Sprintf("master %q of the sentinels %s", o.MasterName, strings.Join(o.SentinelAddrs, ", ")), nil
}
