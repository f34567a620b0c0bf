package outbound

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"

	"code.dny.dev/ssrf"
	whatwg "github.com/nlnwa/whatwg-url/url"
)

// ErrNotPublic is wrapped by every refusal of a host or an address.
var ErrNotPublic = errors.New("not a public host")

// A Policy says which hosts a stranger's URL may name. The zero value admits public hosts only.
type Policy struct {
	// AllowLoopback also admits 127.0.0.0/8, ::1 and localhost names, and nothing else.
	AllowLoopback bool
}

// specialPurpose knows IANA's special-purpose ranges. It refuses all IPv6 outside 2000::/3,
// which covers every form that embeds an IPv4 address except 6to4 and Teredo, and it lists those.
var specialPurpose = ssrf.New()

var privateSuffixes = []string{".local", ".internal", ".home.arpa", ".lan"}

// CheckAddr reports whether addr may be dialled.
func (p Policy) CheckAddr(addr netip.Addr) error {
	switch {
	case !addr.IsValid() || addr.Zone() != "" || addr.Is4In6():
	case p.AllowLoopback && addr.IsLoopback(), specialPurpose.SafeAddr(addr) == nil:
		return nil
	}
	return fmt.Errorf("%w: %s is a private or reserved address", ErrNotPublic, addr)
}

// CheckHost judges a URL's host, without its port, by its spelling alone: it makes no DNS query.
// An IPv6 address may keep its brackets.
func (p Policy) CheckHost(host string) error {
	_, _, err := p.parseHost(host)
	return err
}

// parseHost returns the host as either a name in ASCII or an address.
func (p Policy) parseHost(host string) (string, netip.Addr, error) {
	name, err := canonicalHost(host)
	if err != nil {
		return "", netip.Addr{}, err
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		return "", addr, p.CheckAddr(addr)
	}
	return name, netip.Addr{}, p.checkName(strings.TrimRight(name, "."))
}

func (p Policy) checkName(name string) error {
	if isLocalhost(name) {
		if p.AllowLoopback {
			return nil
		}
		return fmt.Errorf("%w: %q names this machine", ErrNotPublic, name)
	}
	if !strings.Contains(name, ".") {
		return fmt.Errorf("%w: %q is a single-label name", ErrNotPublic, name)
	}
	for _, suffix := range privateSuffixes {
		if strings.HasSuffix("."+name, suffix) {
			return fmt.Errorf("%w: names ending in %s are private", ErrNotPublic, suffix)
		}
	}
	return nil
}

func isLocalhost(name string) bool {
	return strings.HasSuffix("."+strings.TrimRight(name, "."), ".localhost")
}

// canonicalHost reads a host as browsers and C resolvers do, so that 0x7f.1, 2130706433 and
// full-width letters are judged as what they stand for.
func canonicalHost(host string) (string, error) {
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")); err == nil {
		return addr.String(), nil
	}
	// The URL parser would drop these, or end the host at them.
	foreign := func(r rune) bool { return unicode.IsControl(r) || strings.ContainsRune(`/\@:?#`, r) }
	if !strings.ContainsFunc(host, foreign) {
		if parsed, err := whatwg.Parse("http://" + host + "/"); err == nil {
			return parsed.Hostname(), nil
		}
	}
	return "", fmt.Errorf("%w: %q is not a host name", ErrNotPublic, host)
}
