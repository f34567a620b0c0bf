package discovery

import (
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/souk402/souk/sdk/stellar"
)

const (
	defaultListLimit   = 20
	maxListLimit       = 100
	maxOffset          = 1_000_000
	defaultSearchLimit = 10
	maxSearchLimit     = 50
	maxQueryLength     = 500
	// maxQueryParameter is the length past which a query is an invalid parameter, and not just too long.
	maxQueryParameter = 2000
	maxExtensions     = 10
)

// A Filter narrows a listing or a search. An empty field matches everything,
// and one payment option must meet all the others together.
type Filter struct {
	Type    string
	PayTo   string // a G address also matches its M forms
	Scheme  string
	Network string
	// Extensions are keys that a listing must all declare.
	Extensions []string
	// Asset is a contract, or the symbol of an accepted asset.
	Asset string
	// MaxPrice is in the units of Asset, or in US dollars when that is empty.
	MaxPrice string
}

// A ListRequest asks for a page of the catalog. The zero value is the first.
type ListRequest struct {
	Filter
	Limit  int
	Offset int
	Cursor string
	// AsOf hides listings first published after it.
	AsOf time.Time
}

// A SearchRequest asks for a page of search results.
type SearchRequest struct {
	Filter
	Query  string
	Limit  int
	Cursor string
	// Weak fills the page with weak results, for a caller that reads each result's Match.
	Weak bool
	// Offset skips the best results. Unlike Cursor it can go back, but it shifts when ranks do.
	Offset int
}

var (
	wordForm      = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`).MatchString
	networkForm   = regexp.MustCompile(`^[-a-z0-9]{3,8}:[-_a-zA-Z0-9]{1,64}$`).MatchString
	extensionForm = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`).MatchString
	symbolForm    = regexp.MustCompile(`^[a-zA-Z0-9]{1,12}$`).MatchString
	priceForm     = regexp.MustCompile(`^\d{1,15}(\.\d{1,18})?$`).MatchString
)

func (f Filter) validate() error {
	_, badPayTo := stellar.ParseAddress(f.PayTo)
	contract, _ := stellar.ParseAddress(f.Asset)
	for _, field := range []struct {
		name, value string
		good        bool
		rule        string
	}{
		{"type", f.Type, wordForm(f.Type), "must be a lower-case word such as http or mcp"},
		{"scheme", f.Scheme, wordForm(f.Scheme), "must be a lower-case word such as exact"},
		{"network", f.Network, networkForm(f.Network), "must be a CAIP-2 id such as stellar:testnet"},
		{"payTo", f.PayTo, badPayTo == nil, "must be a G, C or M address with a valid checksum"},
		{"asset", f.Asset, contract.IsContract() || symbolForm(f.Asset), "must be a C address or a symbol such as USDC"},
		{"maxPrice", f.MaxPrice, priceForm(f.MaxPrice), "must be a number such as 0.05, with no sign, unit or comma"},
	} {
		if field.value != "" && !field.good {
			return InvalidParameter(field.name, field.rule)
		}
	}
	if len(f.Extensions) > maxExtensions || slices.ContainsFunc(f.Extensions, func(key string) bool { return !extensionForm(key) }) {
		return InvalidParameter("extensions", "must be 1 to 10 comma-separated keys, each of 1 to 64 letters, digits, _ or -")
	}
	return nil
}

const (
	limitRule  = "must be a whole number from 1"
	offsetRule = "must be a whole number from 0 to 1000000"
)

// validatePage checks the fields that lists and searches share.
func (f Filter) validatePage(limit, offset int) error {
	switch {
	case limit < 0:
		return InvalidParameter("limit", limitRule)
	case offset < 0 || offset > maxOffset:
		return InvalidParameter("offset", offsetRule)
	}
	return f.validate()
}

func (r SearchRequest) validate() error {
	length := utf8.RuneCountInString(strings.TrimSpace(r.Query))
	switch {
	case !utf8.ValidString(r.Query):
		return InvalidParameter("query", "must be UTF-8")
	case utf8.RuneCountInString(r.Query) > maxQueryParameter:
		return InvalidParameter("query", "must be at most 500 characters")
	case length == 0:
		return errQueryRequired
	case length > maxQueryLength:
		return errQueryTooLong
	case len(r.Cursor) > maxCursorLength:
		return InvalidParameter("cursor", "must be at most 512 characters")
	}
	return r.validatePage(r.Limit, r.Offset)
}
