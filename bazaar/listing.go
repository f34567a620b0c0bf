// Package bazaar decides what a settled payment does to the catalog.
//
// Everything in a payment is echoed by the buyer, so a settlement only
// proposes: what is published comes from the resource itself, by way of
// origincheck and stellarfacts, which report their findings here. No other
// package writes listings, and every change to one goes through makeVersion.
package bazaar

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/x402"
)

// A Kind says how a resource is called.
type Kind string

// The kinds of resource.
const (
	HTTP Kind = "http"
	MCP  Kind = "mcp"
)

// A State says whether discovery shows a listing. Only published ones are shown.
type State string

// The states of a listing.
const (
	Pending     State = "pending"
	Published   State = "published"
	Quarantined State = "quarantined"
)

// Trust says who vouches for a listing's content.
type Trust string

// The levels of trust, lowest first.
const (
	Settled        Trust = "settled"
	OriginVerified Trust = "origin_verified"
	DomainVerified Trust = "domain_verified"
)

// Rank orders the levels of trust from 0 to 2.
func (t Trust) Rank() int {
	switch t {
	case DomainVerified:
		return 2
	case OriginVerified:
		return 1
	default:
		return 0
	}
}

// A Cause says why a version was made.
type Cause string

// The causes of a version.
const (
	CauseSettlement Cause = "settlement"
	CauseOrigin     Cause = "origin_verification"
	CauseTransfer   Cause = "ownership_transfer"
	CauseQuarantine Cause = "quarantine"
	CauseDomain     Cause = "domain_verification"
)

// A Listing is one resource on one network, as anyone may see it.
type Listing struct {
	ID      uuid.UUID
	Network string
	// Owner is the G or C account that is paid; for a muxed payTo, its base account.
	Owner   string
	State   State
	Trust   Trust
	Version int

	// Content holds only Resource, Kind, and Method or ToolName when ContentWithheld is set.
	Content         Content
	ContentWithheld bool

	Settlements int64
	CreatedAt   time.Time
	// PublishedAt is the first publication, and zero before it. It never changes.
	PublishedAt time.Time
	// UpdatedAt is the time of the latest version.
	UpdatedAt   time.Time
	LastSettled time.Time

	// Facts is nil until they are first read.
	Facts *Facts
	// Check and Example are set by Get and Find, for listings that have an origin to ask.
	Check *Check
	// Example is what its checks send. A buyer may have written it, so it is not to be shown.
	Example Example `json:"-"`
}

// Content is the versioned description of a resource.
type Content struct {
	// Resource is the canonical URL, or the origin and the route template.
	Resource string `json:"resource"`
	Kind     Kind   `json:"kind"`
	Method   string `json:"method,omitzero"`
	ToolName string `json:"toolName,omitzero"`
	// ExampleURL is a working URL of a templated resource.
	ExampleURL string `json:"exampleUrl,omitzero"`

	Description string   `json:"description,omitzero"`
	MimeType    string   `json:"mimeType,omitzero"`
	ServiceName string   `json:"serviceName,omitzero"`
	Tags        []string `json:"tags,omitempty"`
	IconURL     string   `json:"iconUrl,omitzero"`

	Bazaar  Extension           `json:"bazaar,omitzero"`
	Accepts []x402.Requirements `json:"accepts"`
	// Extensions holds the sorted keys of the declared extensions other than bazaar.
	Extensions []string `json:"extensions"`
}

// Extension is the bazaar extension of a payment or a payment demand.
type Extension struct {
	Info          jsontext.Value `json:"info"`
	Schema        jsontext.Value `json:"schema"`
	RouteTemplate string         `json:"routeTemplate,omitzero"`
}

// Operation is what tells two listings of one URL apart.
func (c Content) Operation() string { return c.Method + c.ToolName }

// outline is the part of the content that is shown even when the rest is withheld.
func outline(kind Kind, resource, operation string) Content {
	if kind == MCP {
		return Content{Kind: kind, Resource: resource, ToolName: operation}
	}
	return Content{Kind: kind, Resource: resource, Method: operation}
}

// Facts are what the network and the resource's host say about a listing.
// They are not versioned.
type Facts struct {
	CheckedAt time.Time `json:"checkedAt"`
	// Options is unordered; use Option.
	Options  []OptionFacts `json:"options,omitempty"`
	Domain   *DomainFacts  `json:"domain,omitzero"`
	Standard *Standard     `json:"standard,omitzero"`
}

// Option returns what is known about a payment option, which may be nothing.
// It may be called on nil.
func (f *Facts) Option(option x402.Requirements) OptionFacts {
	if f != nil {
		for _, known := range f.Options {
			if known.Asset == option.Asset && known.PayTo == option.PayTo {
				return known
			}
		}
	}
	return OptionFacts{Asset: option.Asset, PayTo: option.PayTo}
}

// OptionFacts describe the token of a payment option, and whether its payee can hold it.
type OptionFacts struct {
	Asset string `json:"asset"`
	PayTo string `json:"payTo"`
	Token
	// Receivable is nil when it cannot be known.
	Receivable *bool `json:"receivable,omitzero"`
}

// A Token is what a token contract says about itself.
type Token struct {
	Symbol   string `json:"symbol,omitzero"`
	Name     string `json:"name,omitzero"`
	Decimals *int   `json:"decimals,omitzero"`
	// Lookalike marks a token named after a known asset that it is not.
	// Its Symbol and Name are left empty.
	Lookalike bool `json:"lookalike,omitzero"`
}

// DomainFacts are the SEP-1 claim of the resource's host.
type DomainFacts struct {
	Host        string `json:"host"`
	ClaimsOwner bool   `json:"claimsOwner"`
	// HomeDomainMatches reports whether the owner's account points back at the host.
	HomeDomainMatches *bool `json:"homeDomainMatches,omitzero"`
	// Problem says why the last read failed. ClaimsOwner is then from the one before.
	Problem string `json:"problem,omitzero"`
}

// A Standard is a provider manifest on the resource's host that agrees with its 402.
type Standard struct {
	Name            string `json:"name"`
	Manifest        string `json:"manifest"`
	Service         string `json:"service"`
	ChargeMode      string `json:"chargeMode"`
	ExpectedSeconds int    `json:"expectedDurationSeconds,omitzero"`
}

// A Result sums up an origin check.
type Result string

// The results of a check.
const (
	// Waiting means that no check has ended yet, or that a quota holds the listing back.
	Waiting   Result = "waiting"
	Confirmed Result = "confirmed"
	// Unreachable means that nothing was learned, for a reason that may pass.
	Unreachable Result = "unreachable"
	Refused     Result = "refused"
)

// A Check tells a seller what came of the last origin check, and when the next one is.
type Check struct {
	Result Result `json:"result"`
	Problem
	// URL is what was requested, and Status the HTTP status of the answer.
	URL    string `json:"url,omitzero"`
	Status int    `json:"status,omitzero"`
	// Dropped names the optional fields of the 402 that were left out.
	Dropped []string `json:"dropped,omitempty"`
	// Warnings do not keep the resource from being listed, but may keep buyers from paying.
	Warnings    []Problem `json:"warnings,omitempty"`
	CheckedAt   time.Time `json:"checkedAt,omitzero"`
	NextAttempt time.Time `json:"nextAttempt,omitzero"`
}

// A Code names a cataloging rule or outcome. Sellers match on it, so it never changes.
type Code string

// A Problem says which rule was broken, how, and what the seller can do about it.
type Problem struct {
	Code   Code   `json:"code,omitzero"`
	Reason string `json:"reason,omitzero"`
	Fix    string `json:"fix,omitzero"`
}
