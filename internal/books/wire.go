package books

import (
	"math/big"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/stellar"
)

// A State says what became of a payment's one success, or of a payment channel's calls. The money has arrived unless it is Forfeited.
type State string

// The states of a sale.
const (
	Collected   State = "collected"   // a caller of /settle was told of it
	Uncollected State = "uncollected" // none has been yet, so the buyer may have had nothing
	Closed      State = "closed"      // none was or will be, so it is safe to refund
	Withheld    State = "withheld"    // none will be, but lost commits may have told one
	Redeemed    State = "redeemed"    // each call had its success, and the channel has paid for them
	Forfeited   State = "forfeited"   // each call had its success, and the channel closed before it paid
)

// A Source says whose word a sale's resource is.
type Source string

// The sources, from the least trusted.
const (
	ByBuyer  Source = "buyer"  // echoed in the payment
	ByCaller Source = "caller" // sent to /settle by someone who is not known to be the seller
	BySeller Source = "seller" // sent to /settle with the seller's own API key
)

// A Sale is one settled payment, or the calls to one route that a payment channel paid for at one time.
type Sale struct {
	ID          uuid.UUID `json:"id"`
	Time        time.Time `json:"time"`
	State       State     `json:"state"`
	Scheme      string    `json:"scheme"`
	Payer       string    `json:"payer"`
	PayTo       string    `json:"payTo"`
	Asset       string    `json:"asset"`
	Amount      string    `json:"amount"` // what was settled, in base units
	Calls       int64     `json:"calls"`
	Forfeited   string    `json:"forfeited"` // what was charged and never arrived, in base units
	Transaction string    `json:"transaction"`
	Name
}

// A Name says what was sold. It is empty if the payment did not say, or its metadata was erased before the books read it.
type Name struct {
	Operation string `json:"operation"` // an HTTP method or an MCP tool
	Resource  string `json:"resource"`  // a URL with no query
	Route     string `json:"route"`     // the operation and the URL's template
	NamedBy   Source `json:"namedBy"`
}

// A Heading says whose books an answer is from, and for which UTC days.
type Heading struct {
	Seller  string `json:"seller"`
	Network string `json:"network"`
	Since   string `json:"since"`
	Until   string `json:"until"`
	Assets  Assets `json:"assets"`
}

// A Page holds sales, newest first.
type Page struct {
	Heading
	Items      []Sale `json:"items"`
	Pagination struct {
		Limit  int     `json:"limit"`
		Cursor *string `json:"cursor"`
	} `json:"pagination"`
}

// Totals sum the money that arrived in a period.
type Totals struct {
	Heading
	Total  []Sum `json:"total"`
	Days   []Sum `json:"days"`   // oldest first
	Routes []Sum `json:"routes"` // largest first within each asset
	// Unredeemed is what payment channels owe now, whatever the period. It is in no other sum until it arrives.
	Unredeemed []Sum `json:"unredeemed"`
}

// A Sum is of one asset, and perhaps of one day or one route.
type Sum struct {
	Day     string `json:"day,omitzero"`
	Route   string `json:"route,omitzero"`
	NamedBy Source `json:"namedBy,omitzero"`
	Asset   string `json:"asset"`
	Sales   int64  `json:"sales"` // each call through a payment channel counts
	Amount  string `json:"amount"`
}

// The routes of sums that are not of one route. No real route is like them, since each holds a URL.
const (
	UnnamedRoute = "(not named)"
	OtherRoutes  = "(other routes)"
)

// A Link opens the books' page for a short time.
type Link struct {
	Path      string    `json:"path"` // to add to the service's URL
	ExpiresAt time.Time `json:"expiresAt"`
}

// Assets describe, by contract, the assets that the operator accepts now.
type Assets map[string]Asset

// An Asset says how to write an amount.
type Asset struct {
	Symbol   string `json:"symbol"`
	Decimals uint8  `json:"decimals"`
}

// Format writes an amount for people, such as "0.01 USDC".
func (a Assets) Format(asset, amount string) string {
	if units := a.units(asset, amount); units != "" {
		return units + " " + a[asset].Symbol
	}
	return amount + " base units of " + shorten.Middle(asset, 12)
}

// units returns "" if the asset's decimals are not known.
func (a Assets) units(asset, amount string) string {
	described, known := a[asset]
	number, ok := new(big.Int).SetString(amount, 10)
	if !known || !ok {
		return ""
	}
	return stellar.FormatUnits(number, int(described.Decimals))
}
