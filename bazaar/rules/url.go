package rules

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	whatwg "github.com/nlnwa/whatwg-url/url"
	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"

	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	maxURLChars = 2048
	urlFix      = "Give the resource's full public URL, such as https://api.example.com/weather."
	// ProxyFix is the remedy for an HTTPS site that calls itself http://.
	ProxyFix = "Behind a TLS proxy, forward X-Forwarded-Proto and make the server trust it (Express: app.set('trust proxy', 1))."
)

// urlParser reads URLs as browsers and stock clients do, but treats the host of an mcp:// URL as a name too.
var urlParser = whatwg.NewParser(whatwg.WithSpecialSchemes(map[string]string{"http": "80", "https": "443", "mcp": ""}))

// dnsName turns a host into the name that DNS would be asked for. Underscores
// and stray hyphens are against the standards, but real hosts have them.
var dnsName = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.VerifyDNSLength(true))

// A Location is a canonical resource URL.
type Location struct {
	Scheme string
	// Host has no port, brackets or final dot. It is empty under mcp://, which names no machine.
	Host string
	// Origin and Path make up the URL.
	Origin, Path string
}

func (l Location) String() string { return l.Origin + l.Path }

// Loopback reports whether the host is this machine.
func (l Location) Loopback() bool {
	addr, err := netip.ParseAddr(l.Host)
	return err == nil && addr.IsLoopback() || strings.HasSuffix("."+l.Host, ".localhost")
}

// RegistrableDomain returns the part of a canonical host that was bought from a registry, such as
// example.co.uk for api.example.co.uk. An address, or a name with no such part, stands for itself.
func RegistrableDomain(host string) string {
	if domain, err := publicsuffix.EffectiveTLDPlusOne(host); err == nil {
		return domain
	}
	return host
}

// Admit canonicalizes a URL under which a resource of this kind may be listed. Its error is a *Problem.
func (v *Validator) Admit(network string, kind Kind, url string) (Location, error) {
	location, err := Locate(url)
	switch {
	case err != nil:
		return Location{}, err
	case location.Scheme == "mcp" && kind == MCP:
		return location, nil
	case location.Scheme == "mcp":
		return Location{}, NewProblem(CodeResourceInvalid, urlFix, "resource.url uses mcp://, which is for MCP tools only.")
	case location.Scheme == "http" && network != stellar.Testnet.ID:
		return Location{}, NewProblem(CodeResourceInvalid, ProxyFix, "resource.url uses http://, and %s lists only https://.", network)
	}
	if err := v.hosts.CheckHost(location.Host); err != nil {
		return Location{}, NewProblem(CodeResourceUnsafe, "Serve it under a public name, and pass the Host header through any proxy.", "resource.url is %v.", err)
	}
	return location, nil
}

// Locate canonicalizes an http, https or mcp URL. Its error is a *Problem.
func Locate(raw string) (Location, error) {
	if p := checkURLText(raw); p != nil {
		return Location{}, p
	}
	parsed, err := urlParser.Parse(raw)
	if err != nil {
		return Location{}, NewProblem(CodeResourceInvalid, urlFix, "resource.url is not an absolute URL.")
	}
	l := Location{Scheme: parsed.Scheme(), Origin: parsed.Scheme() + "://" + parsed.Host(), Path: normalizeEscapes(parsed.Pathname())}
	switch {
	case l.Scheme != "https" && l.Scheme != "http" && l.Scheme != "mcp":
		return Location{}, NewProblem(CodeResourceInvalid, urlFix, "resource.url has the scheme %q.", shorten.End(l.Scheme, 32))
	case parsed.Username() != "" || parsed.Password() != "":
		return Location{}, NewProblem(CodeResourceInvalid, "Remove them.", "resource.url holds credentials.")
	case len(l.Origin)+len(l.Path) > maxURLChars:
		return Location{}, NewProblem(CodeResourceInvalid, "Shorten it.", "resource.url is over %d characters once percent-encoded.", maxURLChars)
	}
	if l.Host, err = hostName(parsed.Hostname()); err != nil {
		return Location{}, NewProblem(CodeResourceInvalid, urlFix, "The host of resource.url is not a valid DNS name.")
	}
	if l.Scheme == "mcp" {
		l.Host = ""
		if l.Path == "/" {
			l.Path = ""
		}
	}
	return l, nil
}

func checkURLText(raw string) *Problem {
	switch {
	case raw == "":
		return NewProblem(CodeResourceInvalid, "The 402 must carry resource.url, and the buyer's SDK must copy resource into its payment.",
			"resource.url is missing.")
	case utf8.RuneCountInString(raw) > maxURLChars:
		return NewProblem(CodeResourceInvalid, "Shorten it.", "resource.url has %d characters; the limit is %d.", utf8.RuneCountInString(raw), maxURLChars)
	case strings.ContainsFunc(raw, unicode.IsControl) || !utf8.ValidString(raw):
		return NewProblem(CodeResourceInvalid, "Percent-encode them.", "resource.url holds control characters.")
	}
	return nil
}

var isHostName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`).MatchString

// hostName returns a host's canonical name, which quotas and blocks use.
func hostName(host string) (string, error) {
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return addr.String(), nil
	}
	name, err := dnsName.ToASCII(strings.TrimSuffix(host, "."))
	if err == nil && !isHostName(name) {
		err = fmt.Errorf("%q is not a host name", name)
	}
	return name, err
}

// normalizeEscapes normalizes a path as RFC 3986 does. Unreserved characters are unescaped, the
// delimiters that a path may hold stay as they were written, and the rest are escaped in upper case.
func normalizeEscapes(path string) string {
	const hexDigits = "0123456789ABCDEF"
	var out strings.Builder
	for i := 0; i < len(path); i++ {
		c, escaped := path[i], false
		if c == '%' && i+2 < len(path) {
			if decoded, err := url.PathUnescape(path[i : i+3]); err == nil {
				c, escaped = decoded[0], true
				i += 2
			}
		}
		if unreserved(c) || !escaped && strings.IndexByte("/:@!$&'()*+,;=", c) >= 0 {
			out.WriteByte(c)
		} else {
			out.Write([]byte{'%', hexDigits[c>>4], hexDigits[c&15]})
		}
	}
	return out.String()
}

func unreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}
