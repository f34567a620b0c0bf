package httpclient

import (
	"net/netip"
	"net/url"
	"strings"
)

// IsLoopback reports whether a URL names this machine beyond doubt. A name under
// .localhost does not, since a resolver may pass it on to DNS.
func IsLoopback(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return strings.EqualFold(u.Hostname(), "localhost") || err == nil && address.IsLoopback()
}

// IsSecure reports whether nobody on the way can read or change a request: the URL is https, or http on loopback.
func IsSecure(u *url.URL) bool { return u.Scheme == "https" || u.Scheme == "http" && IsLoopback(u) }
