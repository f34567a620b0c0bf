package bazaar

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// The types of resource.
const (
	TypeHTTP = "http"
	TypeMCP  = "mcp"
)

// How sure a search is of a result. A weak one is only the nearest that the catalog has, and may be unrelated.
const (
	MatchStrong = "strong"
	MatchWeak   = "weak"
)

// An Item is one resource with its payment options. It has the fields that a buyer needs
// to choose and call a resource. The rest are in the JSON of the page that it came on.
type Item struct {
	Resource    string              `json:"resource"` // a URL, which may be a template such as /users/:id
	Type        string              `json:"type"`
	Description string              `json:"description"`
	MimeType    string              `json:"mimeType"`
	ServiceName string              `json:"serviceName"`
	Tags        []string            `json:"tags"`
	LastUpdated time.Time           `json:"lastUpdated"`
	Accepts     []x402.Requirements `json:"accepts"`
	Extensions  struct {
		Bazaar Declaration `json:"bazaar"`
	} `json:"extensions"`
	// Souk is empty in the answers of other Bazaars.
	Souk Facts `json:"souk"`
}

// A Declaration is a resource's bazaar extension: an example of its input and output, and their schema.
type Declaration struct {
	Info          jsontext.Value `json:"info"`
	Schema        jsontext.Value `json:"schema"`
	RouteTemplate string         `json:"routeTemplate"`
}

// Facts are what Souk adds to an item.
type Facts struct {
	// Match is MatchStrong or MatchWeak on a search result.
	Match      string `json:"match"`
	Method     string `json:"method"`
	ToolName   string `json:"toolName"`
	ExampleURL string `json:"exampleUrl"` // a working URL, if Resource is a template
	// Unconfirmed means that only a buyer, and no server, has described the resource.
	Unconfirmed bool `json:"unconfirmed"`
	// Listings has one entry for each network that the resource is sold on.
	Listings []ListingFacts `json:"listings"`
	// Options has one entry for each of the item's Accepts.
	Options []OptionFacts `json:"options"`
	// OtherOptions are in the resource's own 402 too, but pay someone other than its owner.
	OtherOptions []x402.Requirements `json:"otherOptions"`
}

// ListingFacts describe a resource's listing on one network.
type ListingFacts struct {
	ID          string `json:"id"`
	Network     string `json:"network"`
	Version     int    `json:"version"`
	Trust       string `json:"trust"` // settled, origin_verified or domain_verified
	Owner       string `json:"owner"`
	Settlements int64  `json:"settlements"`
}

// OptionFacts describe one payment option.
type OptionFacts struct {
	// Price is the amount as people read it, such as "0.01 USDC" or "up to 0.05 USDC". It is set only for assets that the Bazaar accepts.
	Price string `json:"price"`
	// Instant marks an option that is paid through a payment channel, and so waits for no ledger.
	Instant bool `json:"instant"`
	// Receivable says whether the payee can hold the asset, and is nil if that is not known.
	Receivable *bool `json:"receivable"`
}

// A Listing is an item on one network, in any state.
type Listing struct {
	Item
	State string         `json:"state"` // published, pending or quarantined
	JSON  jsontext.Value `json:"-"`     // the whole answer
}

// IsForSale reports whether the listing is published, with payment options that a buyer can be held to.
func (l Listing) IsForSale() bool { return l.State == "published" && len(l.Accepts) > 0 }

// Pagination leads to the next page.
type Pagination struct {
	Cursor string `json:"cursor"` // empty on the last page
}

// A ListPage is a page of the catalog.
type ListPage struct {
	Items      []Item `json:"items"`
	Pagination struct {
		Cursor string `json:"cursor"` // empty on the last page, and on other Bazaars
		Total  int    `json:"total"`
	} `json:"pagination"`
	JSON jsontext.Value `json:"-"` // the whole answer
}

// A SearchPage is a page of search results.
type SearchPage struct {
	Resources []Item `json:"resources"`
	// PartialResults means that resources which fit may be missing.
	PartialResults bool           `json:"partialResults"`
	Pagination     Pagination     `json:"pagination"`
	Souk           SearchFacts    `json:"souk"`
	JSON           jsontext.Value `json:"-"` // the whole answer
}

// SearchFacts say how Souk read a search's text.
type SearchFacts struct {
	// Recognised lists the filters that were read from the text, and Ignored those that were not applied.
	Recognised []string `json:"recognised"`
	Ignored    []struct {
		Filter string `json:"filter"`
		Value  string `json:"value"`
		Reason string `json:"reason"` // overridden or no_currency
	} `json:"ignored"`
	// Degraded, if set, says why results were ranked by their words alone.
	Degraded string `json:"degraded"`
}

// CodeCursorDiverged means that the catalog's history no longer matches a cursor, as after a restore from backup.
const CodeCursorDiverged = "discovery_cursor_diverged"

// A ChangePage is a page of the change feed.
type ChangePage struct {
	Changes []Change `json:"changes"`
	Cursor  string   `json:"cursor"` // for the next call, also when More is false
	More    bool     `json:"more"`   // more changes are ready now
}

// A Change is a new version of a listing.
type Change struct {
	// Action is what a copy of the catalog does with the listing: "put" or "remove".
	Action    string         `json:"action"`
	ID        string         `json:"id"`
	Network   string         `json:"network"`
	Version   int            `json:"version"`
	CreatedAt time.Time      `json:"createdAt"`
	Cause     string         `json:"cause"`
	Owner     string         `json:"owner"`
	Content   jsontext.Value `json:"content"` // as the log records it; absent if it is withheld
}
