package stack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestOnlyBodiesThatEndWellLiftADoubt(t *testing.T) {
	var doubt stack.Doubt
	doubt.Add(transport.Transient)
	for range 8 {
		doubt.Add(transport.Abandoned)
		assert.True(t, doubt.Holds())
		doubt.Add(transport.Success)
	}
	assert.False(t, doubt.Holds())
}
