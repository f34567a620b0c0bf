package discovery

import (
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/x402"
)

// An Item is one resource, with its payment options on every network it is sold on. Its text is the seller's.
type Item struct {
	Resource    string      `json:"resource"`
	Type        bazaar.Kind `json:"type"`
	X402Version int         `json:"x402Version"`
	Description string      `json:"description,omitzero"`
	MimeType    string      `json:"mimeType,omitzero"`
	ServiceName string      `json:"serviceName,omitzero"`
	Tags        []string    `json:"tags,omitempty"`
	IconURL     string      `json:"iconUrl,omitzero"`
	// Extensions holds the bazaar extension, and an empty object for each other one.
	Extensions  map[string]bazaar.Extension `json:"extensions,omitempty"`
	LastUpdated time.Time                   `json:"lastUpdated"`
	Accepts     []x402.Requirements         `json:"accepts"`
	Souk        Facts                       `json:"souk"`

	// State and ContentWithheld are set only by Get.
	State           bazaar.State `json:"state,omitzero"`
	ContentWithheld bool         `json:"contentWithheld,omitzero"`
}

// newItem returns the item of one listing.
func newItem(l *bazaar.Listing, accepted Assets) *Item {
	c := l.Content
	listing := ListingFacts{
		ID: l.ID, Network: l.Network, Version: l.Version, Trust: l.Trust, Owner: l.Owner,
		Settlements: l.Settlements, FirstCataloged: l.CreatedAt, LastSettled: l.LastSettled,
	}
	if l.Facts != nil {
		listing.Stellar, listing.Standard = &StellarFacts{CheckedAt: l.Facts.CheckedAt, Domain: l.Facts.Domain}, l.Facts.Standard
	}
	item := &Item{
		Resource: c.Resource, Type: c.Kind, X402Version: x402.Version, Description: c.Description, MimeType: c.MimeType, ServiceName: c.ServiceName,
		Tags: c.Tags, IconURL: c.IconURL, Extensions: map[string]bazaar.Extension{}, LastUpdated: l.UpdatedAt, Accepts: c.Accepts,
		Souk: Facts{
			Method: c.Method, ToolName: c.ToolName, ExampleURL: c.ExampleURL, Trust: l.Trust, Settlements: l.Settlements,
			Unconfirmed: l.Trust == bazaar.Settled, Listings: []ListingFacts{listing}, OtherOptions: c.OtherOptions,
		},
	}
	for _, key := range c.Extensions {
		item.Extensions[key] = bazaar.Extension{}
	}
	if c.Bazaar.Info != nil {
		item.Extensions[rules.ExtensionKey] = c.Bazaar
	}
	for _, accept := range c.Accepts {
		known := l.Facts.Option(accept)
		item.Souk.Options = append(item.Souk.Options, Option{
			Listing: l.ID, Token: known.Token, Receivable: known.Receivable, Price: accepted.Price(accept), Instant: x402.IsInstant(accept.Scheme),
		})
	}
	return item
}

// Facts are what Souk adds to an item.
type Facts struct {
	// Match is set only by Search.
	Match Match `json:"match,omitzero"`

	Method   string `json:"method,omitzero"`
	ToolName string `json:"toolName,omitzero"`
	// ExampleURL is a working URL of a resource whose path is a template.
	ExampleURL string `json:"exampleUrl,omitzero"`
	// Trust and Settlements are the lowest among Listings, so that free
	// testnet payments cannot make a pubnet listing look established.
	Trust       bazaar.Trust `json:"trust"`
	Settlements int64        `json:"settlements"`
	// Unconfirmed marks an item that the resource itself has not vouched for.
	Unconfirmed bool           `json:"unconfirmed,omitzero"`
	Listings    []ListingFacts `json:"listings"`
	// Options has one entry for each of the item's Accepts.
	Options []Option `json:"options"`
	// OtherOptions are the resource's own options, on the networks of Listings, that do not pay their owner. No filter hides one.
	OtherOptions []bazaar.OtherOption `json:"otherOptions,omitempty"`
	// Check is set only by Get.
	Check *bazaar.Check `json:"check,omitzero"`
}

// ListingFacts describe a resource's listing on one network.
type ListingFacts struct {
	ID             uuid.UUID        `json:"id"`
	Network        string           `json:"network"`
	Version        int              `json:"version"`
	Trust          bazaar.Trust     `json:"trust"`
	Owner          string           `json:"owner"`
	Settlements    int64            `json:"settlements"`
	FirstCataloged time.Time        `json:"firstCataloged"`
	LastSettled    time.Time        `json:"lastSettled"`
	Stellar        *StellarFacts    `json:"stellar,omitzero"`
	Standard       *bazaar.Standard `json:"standard,omitzero"`
}

// StellarFacts say when the network was last asked, and what the resource's domain claims.
type StellarFacts struct {
	CheckedAt time.Time           `json:"checkedAt"`
	Domain    *bazaar.DomainFacts `json:"domain,omitzero"`
}

// An Option holds what is known about one payment option.
type Option struct {
	Listing uuid.UUID `json:"listing"`
	bazaar.Token
	Receivable *bool `json:"receivable,omitzero"`
	// Price is the amount as people read it, such as "0.01 USDC". It is set only
	// for assets that the operator accepts, since any token can take any name.
	Price string `json:"price,omitzero"`
	// Instant marks an option that is paid through a payment channel, and so waits for no ledger.
	Instant bool `json:"instant,omitzero"`
}
