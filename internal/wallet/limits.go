package wallet

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/idna"

	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
)

// Limits are what the owner lets a wallet pay.
type Limits struct {
	// PerCall and PerDay are in an asset's units, such as "0.1". Each asset on each network is counted apart.
	PerCall string `json:"perCall"`
	PerDay  string `json:"perDay"`
	Pubnet  bool   `json:"pubnet"`
	// Allowed lists hosts and accounts. Unless it is empty, a payment's host or its payee must be in it.
	Allowed []string `json:"allowed"`
}

func (w *Wallet) limitsFile() string { return filepath.Join(w.dir, "limits.json") }

// A limitsReading is a text of the limits' file, and what it decodes to.
type limitsReading struct {
	text   []byte
	limits Limits
}

// Limits returns the limits as they are now. Until the owner sets them, they are small.
// It reads their file each time, and decodes it only if it has changed.
func (w *Wallet) Limits() (Limits, error) {
	limits := Limits{PerCall: "0.1", PerDay: "1"}
	text, err := setting.ReadText(w.limitsFile())
	if errors.Is(err, fs.ErrNotExist) {
		return limits, nil
	}
	if last := w.lastLimits.Load(); err == nil && last != nil && bytes.Equal(last.text, text) {
		limits = last.limits
	} else if err == nil {
		err = limits.decode(text)
	}
	if err != nil {
		return Limits{}, fmt.Errorf("nothing is paid until %s is mended or deleted: %w", w.limitsFile(), err)
	}
	w.lastLimits.Store(&limitsReading{text, limits})
	limits.Allowed = slices.Clone(limits.Allowed) // The caller may change it.
	return limits, nil
}

// decode reads a file that its owner may have edited.
func (l *Limits) decode(text []byte) error {
	if err := json.Unmarshal(text, l, json.RejectUnknownMembers(true)); err != nil {
		return fmt.Errorf(`%w (it should look like {"perCall": "0.1", "perDay": "1"})`, err)
	}
	for _, amount := range []string{l.PerCall, l.PerDay} {
		if _, err := stellar.ParseUnits(amount, stellar.ClassicDecimals); err != nil {
			return err
		}
	}
	for i, entry := range l.Allowed {
		if seller, err := ParseAllowed(entry); err == nil {
			l.Allowed[i] = seller
		}
	}
	return nil
}

// SetLimits changes the limits, and returns the new ones. Running processes obey them from their next payment.
func (w *Wallet) SetLimits(change func(*Limits) error) (limits Limits, err error) {
	err = w.locked(func() (err error) {
		if limits, err = w.Limits(); err != nil {
			return err
		}
		if err := change(&limits); err != nil {
			return err
		}
		text, err := json.Marshal(limits, jsontext.WithIndent("  "))
		if err != nil {
			return err
		}
		return privatefile.Replace(w.limitsFile(), append(text, '\n'))
	})
	return limits, err
}

var addressShape = regexp.MustCompile(`(?i)^[GCM][A-Z0-9]{40,}$`)

// ParseAllowed returns a host or an account as Limits.Allowed holds it. A URL stands for its host.
func ParseAllowed(text string) (string, error) {
	text = strings.TrimSpace(text)
	// It would pass for a host, and the list is shown to the agent.
	if setting.ContainsSecretKey(strings.ToUpper(text)) {
		return "", errors.New("that is a secret key; give the account's address, which starts with G")
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String(), nil
	}
	if addressShape.MatchString(text) {
		if _, err := stellar.ParseAddress(text); err != nil {
			return "", fmt.Errorf("%s is %w", text, err)
		}
		return text, nil
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	// A bare word, such as "anyone", is far more likely a mistake than a host.
	if err != nil || !strings.ContainsAny(hostName(u), ".:") && hostName(u) != "localhost" {
		return "", errors.New("give a host such as api.example.com, with no wildcard, or a Stellar address")
	}
	if u.Port() != "" {
		return net.JoinHostPort(hostName(u), u.Port()), nil
	}
	return hostName(u), nil
}

// hostName returns a URL's host in one spelling, without its port, or "" if it is not a valid one.
func hostName(u *url.URL) string {
	if address, err := netip.ParseAddr(u.Hostname()); err == nil {
		return address.String()
	}
	name, err := idna.Lookup.ToASCII(strings.TrimSuffix(u.Hostname(), "."))
	if err != nil {
		return ""
	}
	return name
}

// allows compares a payee whole, since a muxed address's id can decide whom an exchange credits.
func (l Limits) allows(resource *url.URL, payee stellar.Address) bool {
	host, port := hostName(resource), resource.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[resource.Scheme]
	}
	listed := func(seller string) bool { return slices.Contains(l.Allowed, seller) }
	return len(l.Allowed) == 0 || listed(payee.String()) || host != "" && (listed(host) || listed(net.JoinHostPort(host, port)))
}
