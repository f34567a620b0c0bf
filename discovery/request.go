package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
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

// Parameters maps each query parameter of a route to the variable that receives it:
// a *string, a *[]string, a *bool, a *time.Time, a Number, or for limit and offset an *int.
type Parameters map[string]any

// A Number receives a whole number from Min to 2^53-1.
type Number struct {
	Into *int64
	Min  int64
}

func (f *Filter) parameters(more Parameters) Parameters {
	maps.Copy(more, Parameters{
		"type": &f.Type, "payTo": &f.PayTo, "scheme": &f.Scheme, "network": &f.Network,
		"extensions": &f.Extensions, "asset": &f.Asset, "maxPrice": &f.MaxPrice,
	})
	return more
}

// Read parses a query string. It refuses unknown, repeated and empty parameters, since ignoring a misspelt filter would show too much.
func (p Parameters) Read(rawQuery string, required ...string) error {
	given, err := url.ParseQuery(rawQuery)
	if err != nil {
		return badRequest(CodeInvalidParameter, "The query string is malformed. Write % as %25 and ; as %3B.")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		switch values := given[name]; {
		case p[name] == nil:
			err = InvalidParameter(name, "is not known; this route takes "+cmp.Or(strings.Join(slices.Sorted(maps.Keys(p)), ", "), "none"))
		case len(values) > 1:
			err = InvalidParameter(name, "is given more than once")
		case values[0] == "" && name != "query":
			err = InvalidParameter(name, "is empty")
		default:
			err = store(name, values[0], p[name])
		}
		if err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(required, func(name string) bool { return !given.Has(name) }); i >= 0 {
		return InvalidParameter(required[i], "is required")
	}
	return nil
}

func store(name, value string, into any) error {
	switch into := into.(type) {
	case *string:
		*into = value
	case *[]string:
		*into = strings.Split(value, ",")
	case *bool:
		if *into = value == "true"; !*into && value != "false" {
			return InvalidParameter(name, "must be true or false")
		}
	case *int:
		// ParseUint returns its maximum for a number that is out of range, so a huge limit is lowered like any other.
		n, err := strconv.ParseUint(value, 10, 31)
		if malformed := errors.Is(err, strconv.ErrSyntax); name == "limit" && (malformed || n == 0) {
			return InvalidParameter(name, limitRule)
		} else if malformed {
			return InvalidParameter(name, offsetRule)
		}
		*into = int(n)
	case Number:
		n, err := strconv.ParseUint(value, 10, 53)
		if *into.Into = int64(n); err != nil || *into.Into < into.Min {
			return InvalidParameter(name, fmt.Sprintf("must be a whole number from %d to 2^53-1", into.Min))
		}
	case *time.Time:
		at, err := time.Parse(time.RFC3339, value)
		if err != nil || at.Unix() < 0 {
			return InvalidParameter(name, "must be a time since 1970 such as 2026-09-01T12:00:00Z, with any + written as %2B")
		}
		*into = at
	}
	return nil
}
