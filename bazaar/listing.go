package bazaar

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/sdk/x402"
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
	// OtherOptions are the origin's options on this network that pay someone other than the owner.
	OtherOptions []OtherOption `json:"otherOptions,omitempty"`
	// Extensions holds the sorted keys of the declared extensions other than bazaar.
	Extensions []string `json:"extensions"`
}

// An OtherOption is a way to pay for a resource that does not pay its listing's owner.
// Its Amount is empty, or its MaxTimeoutSeconds zero, if the origin's was malformed.
type OtherOption struct {
	x402.Requirements
	// Position is its place among the origin's options on the network, from 0. Stock buyers pay the first that they can.
	Position int `json:"position"`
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
