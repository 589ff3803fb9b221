package policyfile_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestTheSecondVersionOfTheFormatIsRead(t *testing.T) {
	file, err := policyfile.Load("testdata/v2.yaml")
	require.NoError(t, err)
	all := resilienthttp.New(stub.Status(204), file).Policies()
	host, route := all["catalog"], all["catalog POST /users/:id"]

	assert.True(t, host.ObserveOnly)
	assert.Equal(t, 10*time.Minute, host.Patience)
	assert.Equal(t, 5*time.Minute, host.MaxConnectionAge)
	assert.Equal(t, map[string]int{"http://10.0.0.1:8080": 19}, host.Balance.Weights)
	assert.Equal(t, map[string]int{"http://10.0.0.1:8080": 0}, route.Balance.Weights)
	assert.Nil(t, route.Partition)

	req := httptest.NewRequest(http.MethodGet, "http://catalog/", nil)
	assert.Empty(t, host.Partition(req)+host.Balance.Affinity(req))
	req.Header = http.Header{"X-Tenant": {"acme"}, "Cookie": {"other=1; session=abc"}}
	assert.Equal(t, "acme", host.Partition(req))
	assert.Equal(t, "abc", host.Balance.Affinity(req))

	for status, want := range map[int][2]transport.Class{
		409: {transport.Transient, transport.Success},
		503: {transport.Success, transport.Success},
		502: {transport.Transient, transport.Transient},
	} {
		resp := &http.Response{StatusCode: status}
		assert.Equal(t, want, [2]transport.Class{host.Classify(resp, nil), route.Classify(resp, nil)}, status)
	}
}

func TestAPartitionByHostUsesTheRequestsHost(t *testing.T) {
	partition := policies(parse(t, "default: {partition: {header: host}}"))[""].Partition
	assert.Equal(t, "acme.test", partition(httptest.NewRequest(http.MethodGet, "http://acme.test/", nil)))
}

func TestTheCodeClassifiesWhatTheFileDoesNotList(t *testing.T) {
	inCode := resilienthttp.WithDefault(func(p *policy) {
		p.Classify = func(*http.Response, error) transport.Class { return transport.Failed }
	})
	classify := resilienthttp.New(stub.Status(204), inCode, parse(t, "default: {classify: {success: 500}}")).Policies()[""].Classify
	assert.Equal(t, transport.Success, classify(&http.Response{StatusCode: http.StatusInternalServerError}, nil))
	assert.Equal(t, transport.Failed, classify(&http.Response{StatusCode: http.StatusOK}, nil))
	assert.Equal(t, transport.Failed, classify(nil, io.EOF))
}

func TestAFileWeighsTheEndpointsOfTheCode(t *testing.T) {
	inCode := resilienthttp.WithHost("api.test", func(p *policy) { p.Balance.Endpoints = []string{"http://a", "http://b"} })
	file := parse(t, "hosts: {api.test: {balance: {weights: {'http://a': 0}}}}")
	assert.Equal(t, map[string]int{"http://a": 0}, policies(inCode, file)["api.test"].Balance.Weights)
}
