package policyfile_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func logTo(log *strings.Builder) resilienthttp.Option {
	return resilienthttp.WithLogger(slog.New(slog.NewTextHandler(log, nil)))
}

type statusReader struct {
	stub.Events
	read func() (transport.Status, bool)
}

func (r *statusReader) Watch(read func() (transport.Status, bool)) { r.read = read }

func (r *statusReader) status() transport.Status {
	s, _ := r.read()
	return s
}

func TestTheStatusAndTheLogSayWhichFileIsLive(t *testing.T) {
	const hash = "44136fa355b3" // printf {} | sha256sum
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		reader := new(statusReader)
		rt := resilienthttp.New(stub.Status(204), parse(t, "{}"), logTo(&log), resilienthttp.WithObserver(reader))
		assert.Equal(t, hash, reader.status().PolicyHash)
		assert.Contains(t, log.String(), `policies loaded" hash=`+hash)

		require.Error(t, rt.Reload(parse(t, "default:"), resilienthttp.WithError(assert.AnError)))
		assert.Equal(t, hash, reader.status().PolicyHash)
		assert.ErrorIs(t, reader.status().ReloadError, assert.AnError)
		assert.Equal(t, time.Now(), reader.status().ReloadFailedAt)

		require.NoError(t, rt.Reload())
		assert.Empty(t, reader.status().PolicyHash)
		assert.NoError(t, reader.status().ReloadError)
		assert.Zero(t, reader.status().ReloadFailedAt)
		assert.Len(t, rt.Policies(), 1)
	})
}

func TestAReloadLogsTheKeysThatChangedAndNoValues(t *testing.T) {
	const before = "{default: {retry: {max_attempts: 2}}, hosts: {a.test: {timeout: {total: 1m}, routes: {/x: }}}}"
	for after, want := range map[string]string{
		"{hosts: {A.test: {Timeout: {Total: 60s}, routes: {/x: }}}, default: {retry: {maxAttempts: 2}}}": `changed=""`,
		strings.Replace(before, "2", "3", 1):                                              `changed="default retry.max_attempts"`,
		strings.Replace(before, "timeout: {total: 1m},", "", 1):                           `changed="a.test timeout.total"`,
		strings.Replace(before, "/x: ", "/x: , get /y: ", 1):                              `changed="a.test GET /y"`,
		strings.Replace(before, "/x: ", "/x: , "+routeList(25), 1):                        `, and 5 more"`,
		strings.Replace(before, "/x: ", "/x: {balance: {endpoints: http://b/secret}}", 1): `changed="a.test /x balance.endpoints"`,
	} {
		var log strings.Builder
		rt := resilienthttp.New(stub.Status(204), parse(t, before), logTo(&log))
		require.NoError(t, rt.Reload(parse(t, after)))
		assert.Contains(t, log.String(), want)
		assert.NotContains(t, log.String(), "secret")
	}
}
