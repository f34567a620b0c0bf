package httpapi

import (
	"net/http"
	"net/netip"
	"strings"
)

// ClientAddress returns the address that limits apply to. Behind trusted
// proxies it is the entry that the outermost one appended to X-Forwarded-For;
// anything further left is the client's own claim.
func ClientAddress(r *http.Request, trustedHops int) string {
	address, _ := parseAddress(r.RemoteAddr)
	if trustedHops > 0 {
		entries := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
		if i := len(entries) - trustedHops; i >= 0 {
			if forwarded, ok := parseAddress(strings.TrimSpace(entries[i])); ok {
				address = forwarded
			}
		}
	}
	if address.Is6() {
		// One subscriber is given a whole /64 and can move around in it at will.
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return address.String()
}

// parseAddress reads an IP address with or without a port.
func parseAddress(text string) (netip.Addr, bool) {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return withPort.Addr().Unmap(), true
	}
	address, err := netip.ParseAddr(text)
	return address.Unmap(), err == nil
}
