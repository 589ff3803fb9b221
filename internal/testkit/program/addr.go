package program

import (
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The ports are below those that the kernel hands out, so no other socket is given one
// while a program starts or is down.
const lowestPort, ports = 12_000, 20_000

// A process takes its ports in order from a random start, so its tests never share one.
var (
	firstPort = rand.Int32N(ports)
	portsUsed atomic.Int32
)

// FreeAddr returns a loopback address, as host:port, that nothing listens on.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := lowestPort + (firstPort+portsUsed.Add(1))%ports
		if addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port)); canBind(t, addr) {
			return addr.String()
		}
	}
	t.Fatal("no free loopback port")
	return ""
}

// canBind lets no program start while its socket is open. A new process holds a copy of
// every socket for a moment, which would keep the port busy after we have closed ours.
func canBind(t testing.TB, addr netip.AddrPort) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())})
	require.NoError(t, syscall.Close(socket))
	return err == nil
}
