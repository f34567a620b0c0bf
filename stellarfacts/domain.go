package stellarfacts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	maxTOMLBytes = 100 << 10
	tomlTimeout  = 5 * time.Second
	// tomlLifetime is how long a host's listings share one read, and so how often a host can be asked.
	tomlLifetime = 15 * time.Second
)

// A tomlFile is what a host's stellar.toml said.
type tomlFile struct {
	Accounts
	digest logformat.Hash
	// problem is set if the read failed, and transient if trying again may help.
	problem   string
	transient bool
	at        time.Time
}

// claims reports whether the file lists an account. If there is a problem, that is not known.
func (f tomlFile) claims(owner stellar.Address) (claimed bool, problem string) {
	listed := slices.Contains(f.Claimed, owner.String())
	if !listed && slices.Contains(f.Misplaced, owner.String()) {
		return false, "stellar.toml lists the owner inside a [TABLE]. Move ACCOUNTS above the first one."
	}
	return listed && owner.IsAccount(), f.problem
}

// ReadClaim reads whether the host of a resource claims an owner, as a catalog would once the resource is listed.
func ReadClaim(ctx context.Context, guard outbound.Config, location rules.Location, owner stellar.Address) (claimed bool, problem string) {
	return newDomains(guard, time.Now).fetch(ctx, tomlURL(location)).claims(owner)
}

// domains reads hosts' SEP-1 files.
type domains struct {
	client  *http.Client
	recent  *lru.Cache[string, tomlFile]
	reading singleflight.Group
	now     func() time.Time
}

func newDomains(guard outbound.Config, now func() time.Time) *domains {
	guard.Timeout, guard.MaxBodyBytes = tomlTimeout, maxTOMLBytes
	recent, _ := lru.New[string, tomlFile](512) // fails only for a size below 1
	return &domains{client: outbound.NewClient(guard), recent: recent, now: now}
}

// tomlURL is where SEP-1 puts a host's file. On loopback, which only a developer's
// setting admits, nobody can serve port 443, so it is on the resource's own origin.
func tomlURL(location rules.Location) string {
	const path = "/.well-known/stellar.toml"
	switch {
	case location.Loopback():
		return location.Origin + path
	case strings.Contains(location.Host, ":"):
		return "https://[" + location.Host + "]" + path
	default:
		return "https://" + location.Host + path
	}
}

func (d *domains) read(ctx context.Context, url string) tomlFile {
	shared, _, _ := d.reading.Do(url, func() (any, error) {
		now := d.now()
		file, ok := d.recent.Get(url)
		if !ok || now.Sub(file.at) >= tomlLifetime {
			file = d.fetch(ctx, url)
			file.at = now
			d.recent.Add(url, file)
		}
		return file, nil
	})
	return shared.(tomlFile)
}

// fetch returns no accounts and no problem if the host has no such file, and a problem if it could not be read.
func (d *domains) fetch(ctx context.Context, url string) tomlFile {
	unreachable := tomlFile{problem: url + " could not be fetched.", transient: true}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return unreachable
	}
	resp, err := d.client.Do(req)
	if err != nil {
		return unreachable
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound || status == http.StatusGone:
		return tomlFile{}
	case status != http.StatusOK:
		transient := status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500
		return tomlFile{problem: fmt.Sprintf("%s answered %d; it must answer 200, with no redirect.", url, status), transient: transient}
	}

	file, err := io.ReadAll(resp.Body)
	if errors.Is(err, outbound.ErrTooLarge) {
		return tomlFile{problem: fmt.Sprintf("%s is over %d bytes.", url, maxTOMLBytes)}
	} else if err != nil {
		return unreachable
	}
	accounts, err := ParseAccounts(file)
	switch {
	case err == nil:
		return tomlFile{Accounts: accounts, digest: logformat.Digest(file)}
	case bytes.HasPrefix(bytes.TrimSpace(file), []byte("<")):
		// Many sites answer every unknown path with a page.
		return tomlFile{}
	default:
		return tomlFile{problem: fmt.Sprintf("%s is not valid: %.200q.", url, err.Error())}
	}
}
