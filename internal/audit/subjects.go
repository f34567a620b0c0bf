package audit

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/net/idna"

	"github.com/souk402/souk/sdk/stellar"
)

// Subjects are what a watcher follows. With none, it follows every listing.
type Subjects struct{ listings, accounts, hosts []string }

// ParseSubjects reads listings' ids or pages, accounts and hosts, in any mixture.
func ParseSubjects(names []string) (s Subjects, _ error) {
	for _, name := range names {
		name = strings.TrimSpace(name)
		address, err := url.Parse(name)
		if !strings.Contains(name, "://") {
			address, err = url.Parse("//" + name)
		}
		if err != nil {
			return s, unknownSubject(name)
		}
		if id, err := uuid.Parse(path.Base(address.Host + address.Path)); err == nil {
			s.listings = append(s.listings, id.String())
		} else if account, err := stellar.ParseAddress(name); err == nil {
			s.accounts = append(s.accounts, account.Base().String())
		} else if host, ok := hostOf(address); ok {
			s.hosts = append(s.hosts, host)
		} else {
			return s, unknownSubject(name)
		}
	}
	return s, nil
}

func unknownSubject(name string) error {
	return fmt.Errorf("%.80q is not a listing's id, a Stellar account or a host such as api.example.com", name)
}

// hostOf spells a host as the catalog does. It needs a dot, so that a mistyped id or account is not taken for one.
func hostOf(address *url.URL) (_ string, ok bool) {
	host, err := idna.Lookup.ToASCII(strings.TrimSuffix(address.Hostname(), "."))
	ok = err == nil && (strings.Contains(host, ".") || host == "localhost") && strings.Trim(address.Path, "/") == ""
	if port := address.Port(); port != "" && port != "80" && port != "443" {
		host += ":" + port
	}
	return host, ok
}

// String is the same for the same subjects in any order.
func (s Subjects) String() string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.listings, s.accounts, s.hosts)))), " ")
}

func (s Subjects) isEverything() bool { return len(s.listings)+len(s.accounts)+len(s.hosts) == 0 }

// hasHostOf matches a host with no port on every port.
func (s Subjects) hasHostOf(resource string) bool {
	address, err := url.Parse(resource)
	return err == nil && (slices.Contains(s.hosts, address.Host) || slices.Contains(s.hosts, address.Hostname()))
}
