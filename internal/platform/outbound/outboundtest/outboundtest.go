// Package outboundtest lets a test give public names to its own loopback servers.
// No DNS query is made, and nothing but those servers is ever dialled.
package outboundtest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/souk402/souk/internal/platform/outbound"
)

// An Internet is a made-up DNS and routing table. The zero value knows no host.
type Internet struct {
	mu      sync.Mutex
	names   map[string][]netip.Addr
	servers map[netip.Addr]string
	dialled []string
}

// Config returns settings that resolve and dial through n alone.
func (n *Internet) Config() outbound.Config {
	return outbound.Config{Resolver: n, Dial: n.Dial}
}

// Serve gives name a public-looking address of its own, on which every port leads to listener.
func (n *Internet) Serve(name string, listener net.Listener) netip.Addr {
	n.mu.Lock()
	if n.servers == nil {
		n.servers = map[netip.Addr]string{}
	}
	addr := netip.AddrFrom4([4]byte{11, 0, 0, 1})
	for range n.servers {
		addr = addr.Next()
	}
	n.servers[addr] = listener.Addr().String()
	n.mu.Unlock()
	n.Answer(name, addr)
	return addr
}

// Answer sets the DNS answers for name.
func (n *Internet) Answer(name string, addrs ...netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.names == nil {
		n.names = map[string][]netip.Addr{}
	}
	n.names[name] = addrs
}

// LookupNetIP implements outbound.Resolver.
func (n *Internet) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addrs, ok := n.names[host]; ok {
		return addrs, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
}

// Dial connects to the listener behind address. Any other address fails without a packet being sent.
func (n *Internet) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	n.dialled = append(n.dialled, address)
	listener, ok := n.servers[target.Addr()]
	n.mu.Unlock()
	if !ok {
		return nil, fmt.Errorf("dial %s: no route to host", address)
	}
	return new(net.Dialer).DialContext(ctx, network, listener)
}

// Dialled returns every address that Dial was asked for, in order.
func (n *Internet) Dialled() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.dialled)
}
