package discovery

import (
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/x402"
)

const x402Version = 2

// An Item is one resource, with its payment options on every network it is sold on.
type Item struct {
	About
	LastUpdated time.Time           `json:"lastUpdated"`
	Accepts     []x402.Requirements `json:"accepts"`
	Souk        Facts               `json:"souk"`

	// State and ContentWithheld are set only by Get.
	State           bazaar.State `json:"state,omitzero"`
	ContentWithheld bool         `json:"contentWithheld,omitzero"`
}

// About is how a resource describes itself. None of its text is ours.
type About struct {
	Resource    string      `json:"resource"`
	Type        bazaar.Kind `json:"type"`
	X402Version int         `json:"x402Version"`
	Description string      `json:"description,omitzero"`
	MimeType    string      `json:"mimeType,omitzero"`
	ServiceName string      `json:"serviceName,omitzero"`
	Tags        []string    `json:"tags,omitempty"`
	IconURL     string      `json:"iconUrl,omitzero"`
	// Extensions holds the bazaar extension, and an empty object for each other one.
	Extensions map[string]Extension `json:"extensions,omitempty"`
}

// An Extension is a bazaar.Extension that may be empty.
type Extension struct{ *bazaar.Extension }

// Facts are what Souk adds to an item.
type Facts struct {
	Call
	// Trust and Settlements are the lowest among Listings, so that free
	// testnet payments cannot lend a pubnet listing a reputation.
	Trust       bazaar.Trust `json:"trust"`
	Settlements int64        `json:"settlements"`
	// Unconfirmed marks an item that the resource itself has not vouched for.
	Unconfirmed bool           `json:"unconfirmed,omitzero"`
	Listings    []ListingFacts `json:"listings"`
	// Options parallels the item's Accepts.
	Options []Option `json:"options"`
	// OtherOptions are the resource's own options, on the networks of Listings, that do not pay their owner. No filter hides one.
	OtherOptions []bazaar.OtherOption `json:"otherOptions,omitempty"`
	// Check is set only by Get.
	Check *bazaar.Check `json:"check,omitzero"`
}

// A Call says how to call a resource.
type Call struct {
	Method   string `json:"method,omitzero"`
	ToolName string `json:"toolName,omitzero"`
	// ExampleURL is a working URL of a resource whose path is a template.
	ExampleURL string `json:"exampleUrl,omitzero"`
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
}

// A Listed is a page of the catalog.
type Listed struct {
	X402Version int            `json:"x402Version"`
	Items       []Item         `json:"items"`
	Pagination  ListPagination `json:"pagination"`
}

// ListPagination places a page in the catalog.
type ListPagination struct {
	// Limit is lowered when a page is cut for size, so that Offset+Limit is always the next page.
	Limit  int `json:"limit"`
	Offset int `json:"offset"`
	Total  int `json:"total"`
	// Cursor is nil on the last page.
	Cursor *string `json:"cursor"`
	// AsOf comes last, where the ETag can leave it out.
	AsOf time.Time `json:"asOf"`
}
