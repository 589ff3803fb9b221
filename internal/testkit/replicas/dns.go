package replicas

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// DNS is a name server in memory, which gives every name the same addresses.
type DNS struct {
	mu    sync.Mutex
	addrs []netip.Addr
	delay time.Duration
}

// Set makes d answer with addrs after delay. With no addresses, it reports a server failure.
func (d *DNS) Set(delay time.Duration, addrs ...netip.Addr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.addrs, d.delay = addrs, delay
}

// Dialer returns a dialer that asks d, and no other name server.
func (d *DNS) Dialer() *net.Dialer {
	return &net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go d.answer(server)
		return client, nil
	}}}
}

// answer speaks DNS as over TCP, where each message follows its length.
func (d *DNS) answer(conn net.Conn) {
	defer conn.Close() //nolint:errcheck // it is in memory
	var length uint16
	var m dnsmessage.Message
	_ = binary.Read(conn, binary.BigEndian, &length) // a failure leaves no query to unpack
	query, _ := io.ReadAll(io.LimitReader(conn, int64(length)))
	if m.Unpack(query) != nil {
		return
	}
	d.mu.Lock()
	addrs, delay := d.addrs, d.delay
	d.mu.Unlock()
	time.Sleep(delay)

	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	if len(addrs) == 0 {
		m.RCode = dnsmessage.RCodeServerFailure
	}
	q := m.Questions[0]
	head := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
	for _, addr := range addrs {
		if q.Type == dnsmessage.TypeA && addr.Is4() {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: head, Body: &dnsmessage.AResource{A: addr.As4()}})
		} else if q.Type == dnsmessage.TypeAAAA && addr.Is6() {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: head, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
		}
	}
	if reply, err := m.Pack(); err == nil {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)) // the resolver may have given up
	}
}
