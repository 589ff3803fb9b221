package program_test

import (
	"net"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
)

func TestAnAddressIsFreeWhileOtherTestsStartPrograms(t *testing.T) {
	path := program.Find(t, "true", "coreutils")
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		for t.Context().Err() == nil {
			assert.NoError(t, exec.Command(path).Run())
		}
	})
	for range 500 {
		l, err := net.Listen("tcp", program.FreeAddr(t))
		require.NoError(t, err)
		require.NoError(t, l.Close())
	}
}

func TestNoAddressIsGivenOutTwice(t *testing.T) {
	given := map[string]bool{}
	for range 500 {
		given[program.FreeAddr(t)] = true
	}
	assert.Len(t, given, 500)
}
