// Package jobapi holds the types and rules of Provider Standard v1: how a paid service on Stellar
// describes itself, takes one payment for one job, and lets the buyer collect
// the result after a dropped connection.
//
// Package gateway sells under it, jobclient buys, and conformance tests any
// provider. Comments cite the standard's rule ids, such as [P7].
package jobapi

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

const (
	// Standard identifies the version that this package speaks.
	Standard = "stellar-agent-services/provider@1"
	// ManifestPath is where a manifest is, unless its provider says otherwise.
	ManifestPath = "/.well-known/stellar-agent-services.json"
	// MaxManifestBytes bounds a manifest [M3].
	MaxManifestBytes = 256 << 10
	// DefaultMaxInputBytes bounds the input of a service that states no limit.
	DefaultMaxInputBytes = 1 << 20
	// MaxOutputBytes is the largest output that Souk's gateway accepts from an API.
	MaxOutputBytes = 10 << 20
)

// A Charge says whether the buyer pays for work that fails.
type Charge string

// The two charge modes.
const (
	OnSuccess Charge = "on-success" // verify, work, settle
	Upfront   Charge = "upfront"    // verify, settle, work
)

// A Manifest describes a provider and what it sells.
type Manifest struct {
	Standard string  `json:"standard"`
	Provider Profile `json:"provider"`
	BaseURL  string  `json:"baseUrl"`
	Payment  struct {
		Protocol string   `json:"protocol"`
		Version  int      `json:"x402Version"`
		Accepts  []Option `json:"accepts"` // exactly one [P1]
	} `json:"payment"`
	Jobs struct {
		RetentionSeconds int `json:"retentionSeconds,omitzero"`
	} `json:"jobs,omitzero"`
	Services []Service `json:"services"`
}

// A Profile says who the provider is.
type Profile struct {
	Name        string  `json:"name"`
	Description string  `json:"description,omitempty"`
	Homepage    string  `json:"homepage,omitempty"`
	AgentID     *uint32 `json:"agentId,omitzero"`
	TermsURL    string  `json:"termsUrl,omitempty"`
	DataUse     struct {
		StoresInputs   *bool `json:"storesInputs,omitzero"`
		TrainsOnInputs *bool `json:"trainsOnInputs,omitzero"`
	} `json:"dataUse,omitzero"`
}

// An Option is an x402 payment option without its amount.
type Option struct {
	Scheme            string         `json:"scheme"`
	Network           string         `json:"network"`
	Asset             string         `json:"asset"`
	PayTo             string         `json:"payTo"`
	MaxTimeoutSeconds int            `json:"maxTimeoutSeconds"`
	Extra             jsontext.Value `json:"extra"`
}

// A Service is one thing for sale.
type Service struct {
	Name        string `json:"name"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description"`
	Price       struct {
		Amount string `json:"amount"`
	} `json:"price"`
	Charge                  Charge         `json:"charge,omitempty"`
	ExpectedDurationSeconds int            `json:"expectedDurationSeconds,omitzero"`
	InputSchema             jsontext.Value `json:"inputSchema,omitzero"`
	OutputSchema            jsontext.Value `json:"outputSchema,omitzero"`
	Examples                []Example      `json:"examples,omitempty"`
	MaxInputBytes           int            `json:"maxInputBytes,omitzero"`
	Tags                    []string       `json:"tags,omitempty"`
	Capacity                *Capacity      `json:"capacity,omitzero"`
}

// An Example is an input and the output it gives.
type Example struct {
	Input  jsontext.Value `json:"input,omitzero"`
	Output jsontext.Value `json:"output,omitzero"`
}

// Capacity is the load that a service takes.
type Capacity struct {
	Concurrency         int `json:"concurrency"`
	MaxQueueWaitSeconds int `json:"maxQueueWaitSeconds"`
}

// ChargeMode returns the service's charge, or the standard's default.
func (s *Service) ChargeMode() Charge { return cmp.Or(s.Charge, Upfront) }

// InputLimit returns the most bytes of input that the service takes.
func (s *Service) InputLimit() int { return cmp.Or(s.MaxInputBytes, DefaultMaxInputBytes) }

// Service returns the service with this name, or nil.
func (m *Manifest) Service(name string) *Service {
	for i := range m.Services {
		if m.Services[i].Name == name {
			return &m.Services[i]
		}
	}
	return nil
}

// ServiceAt returns the service whose create-job URL this is, or nil.
func (m *Manifest) ServiceAt(createURL string) *Service {
	for i := range m.Services {
		if sameURL(m.CreateURL(&m.Services[i]), createURL) {
			return &m.Services[i]
		}
	}
	return nil
}

// CreateURL returns where the service's jobs are created.
func (m *Manifest) CreateURL(s *Service) string { return m.BaseURL + "/services/" + s.Name + "/jobs" }

// StatusURL returns where a job's state is read. Its result is under /result.
func StatusURL(baseURL, jobID string) string { return baseURL + "/jobs/" + jobID }

// Requirements returns the one way to pay for the service.
func (m *Manifest) Requirements(s *Service) x402.Requirements {
	option := m.Payment.Accepts[0]
	return x402.Requirements{
		Scheme: option.Scheme, Network: option.Network, Asset: option.Asset, PayTo: option.PayTo,
		Amount: s.Price.Amount, MaxTimeoutSeconds: option.MaxTimeoutSeconds, Extra: option.Extra,
	}
}

// CompareOptions returns an error if a challenge's options differ from the manifest's [P4].
func (m *Manifest) CompareOptions(s *Service, accepts []x402.Requirements) error {
	if len(accepts) != 1 {
		return fmt.Errorf("the challenge has %d payment options, and the manifest one", len(accepts))
	}
	got, want := accepts[0], m.Requirements(s)
	for _, field := range []struct {
		name      string
		got, want any
	}{
		{"scheme", got.Scheme, want.Scheme},
		{"network", got.Network, want.Network},
		{"asset", got.Asset, want.Asset},
		{"payTo", got.PayTo, want.PayTo},
		{"amount", got.Amount, want.Amount},
		{"maxTimeoutSeconds", got.MaxTimeoutSeconds, want.MaxTimeoutSeconds},
		{"extra.areFeesSponsored", got.FeesSponsored(), true},
	} {
		if field.got != field.want {
			return fmt.Errorf("the challenge's %s is %#v, and the manifest's %#v", field.name, field.got, field.want)
		}
	}
	return nil
}

// DefaultManifestURL returns where to look for the manifest of a URL, if the
// URL has the shape of create-job.
func DefaultManifestURL(createURL string) (string, bool) {
	u, err := url.Parse(createURL)
	if err != nil {
		return "", false
	}
	segments := strings.Split(u.Path, "/")
	if n := len(segments); n < 4 || segments[n-3] != "services" || segments[n-1] != "jobs" {
		return "", false
	}
	return origin(u) + ManifestPath, true
}

func origin(u *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

func sameURL(a, b string) bool {
	first, err1 := url.Parse(a)
	second, err2 := url.Parse(b)
	return err1 == nil && err2 == nil && origin(first) == origin(second) && first.Path == second.Path
}
