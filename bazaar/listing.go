package bazaar

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/rules"
)

// The parts of a listing that package rules defines, so that a reader of listings needs only this package.
type (
	// Content is the versioned description of a resource.
	Content = rules.Content
	// A Kind says how a resource is called.
	Kind = rules.Kind
	// Extension is a resource's bazaar extension.
	Extension = rules.Extension
	// An OtherOption is a way to pay that does not pay the listing's owner.
	OtherOption = rules.OtherOption
	// A Problem says what is wrong, and how the seller can fix it.
	Problem = rules.Problem
	// A Code names a problem or an outcome.
	Code = rules.Code
)

// The kinds of resource.
const (
	HTTP = rules.HTTP
	MCP  = rules.MCP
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
	return max(0, slices.Index([]Trust{Settled, OriginVerified, DomainVerified}, t))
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
	// Example is the input that its checks send. A buyer may have written it, so it is not to be shown.
	Example rules.Example `json:"-"`
}
