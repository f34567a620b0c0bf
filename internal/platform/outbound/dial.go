package outbound

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// maxAttempts keeps a name with hundreds of addresses from turning one request into a scan.
const maxAttempts = 4

type dialer struct {
	policy   Policy
	resolver Resolver
	dial     DialFunc
	timeout  time.Duration
}

func (d *dialer) dialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(d.timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	addrs, err := d.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	addrs = alternateFamilies(addrs)
	addrs = addrs[:min(len(addrs), maxAttempts)]
	err = fmt.Errorf("%s has no address", host)
	for i, addr := range addrs {
		// Each address gets a share of the time left, so one that is silent cannot hide the next.
		attempt, stop := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(addrs)-i))
		var conn net.Conn
		conn, err = d.dial(attempt, network, net.JoinHostPort(addr.String(), port))
		stop()
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// resolve returns the host's addresses, provided that the policy admits every one.
func (d *dialer) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	name, literal, err := d.policy.parseHost(host)
	switch {
	case err != nil:
		return nil, err
	case literal.IsValid():
		return []netip.Addr{literal}, nil
	case isLocalhost(name): // RFC 6761: these names are loopback, whatever DNS says.
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	answers, err := d.resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return nil, err
	}
	addrs := make([]netip.Addr, len(answers))
	for i, answer := range answers {
		addrs[i] = answer.Unmap() // Go's resolver may give an A record in mapped form.
		if d.policy.CheckAddr(addrs[i]) != nil {
			// The address stays out of the message: strangers read it, and could use it to map our network.
			return nil, fmt.Errorf("%w: %s resolves to a private or reserved address", ErrNotPublic, name)
		}
	}
	return addrs, nil
}

// alternateFamilies interleaves IPv4 and IPv6, keeping the resolver's first choice first,
// so that a broken family does not use up every attempt.
func alternateFamilies(addrs []netip.Addr) []netip.Addr {
	var preferred, other, mixed []netip.Addr
	for _, addr := range addrs {
		if addr.Is4() == addrs[0].Is4() {
			preferred = append(preferred, addr)
		} else {
			other = append(other, addr)
		}
	}
	for i := range max(len(preferred), len(other)) {
		if i < len(preferred) {
			mixed = append(mixed, preferred[i])
		}
		if i < len(other) {
			mixed = append(mixed, other[i])
		}
	}
	return mixed
}
