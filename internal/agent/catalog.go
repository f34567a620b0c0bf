package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// Every result costs the model tokens, so pages are small and descriptions are cut.
	defaultResults, maxResults = 8, 25
	summaryLength              = 400
	// maxScanned bounds the reading of a whole Bazaar, which is needed where it has no search or no ids.
	maxScanned, scanPage = 100_000, 100
)

// A summary is a listing split by author. Outside Untrusted there are only our own words, numbers and checked addresses.
type summary struct {
	Listing string `json:"listing"`
	Type    string `json:"type"`
	Match   string `json:"match,omitempty"`
	Price   string `json:"price,omitempty"`
	PayTo   string `json:"payTo,omitempty"`
	Network string `json:"network,omitempty"`
	Trust   string `json:"trust,omitempty"`
	// Instant is set if the seller also takes payment through a channel.
	Instant bool `json:"instant,omitzero"`
	// Refusal says why a call would not be paid.
	Refusal   *refusal `json:"refusal,omitempty"`
	Untrusted struct {
		Resource    string          `json:"resource"`
		Method      string          `json:"method,omitempty"`
		Tool        string          `json:"tool,omitempty"`
		ServiceName string          `json:"serviceName,omitempty"`
		Description string          `json:"description,omitempty"`
		Details     *listed.Details `json:"details,omitempty"`
	} `json:"untrusted"`

	resource listed.Resource // with only the options that the one shown stands for
}

// summarize reports false if the buyer has no way to pay a listing.
func (s *server) summarize(id string, r listed.Resource) (shown summary, payable bool) {
	shown = summary{Listing: id, Type: bazaar.TypeHTTP}
	if r.IsTool() {
		shown.Type = bazaar.TypeMCP
	}
	if i := slices.IndexFunc(r.Souk.Listings, func(l bazaar.ListingFacts) bool { return l.ID == id }); i >= 0 {
		if trust := r.Souk.Listings[i].Trust; slices.Contains([]string{"settled", "origin_verified", "domain_verified"}, trust) {
			shown.Trust = trust
		}
	}
	text := &shown.Untrusted
	text.Resource, text.Method, text.Tool, text.ServiceName, text.Description = r.Resource, r.Method, r.ToolName, r.ServiceName, r.Description

	offer, err := s.offer(r)
	if err != nil {
		shown.Refusal = refusalFor(err)
		// The price is worth showing even if the wallet would refuse it.
		offer, err = s.offerWithoutLimits(r)
	}
	shown.Price, shown.PayTo, shown.Network = offer.Price, offer.Requirements.PayTo, offer.Requirements.Network
	shown.Instant = slices.ContainsFunc(r.Accepts, func(o x402.Requirements) bool { return x402.IsInstant(o.Scheme) && o.Network == shown.Network })
	if shown.resource = r; err == nil {
		shown.resource.Accepts = slices.DeleteFunc(slices.Clone(r.Accepts), func(option x402.Requirements) bool { return !standsFor(offer.Requirements, option) })
	}
	return shown, err == nil && r.HasServer()
}

// standsFor reports whether showing one option covers another. Whether a payment goes through a channel is not the model's concern.
func standsFor(shown, option x402.Requirements) bool {
	most, _ := stellar.ParseAmount(shown.Amount) // The buyer has chosen it.
	amount, err := stellar.ParseAmount(option.Amount)
	return err == nil && amount.Cmp(most) <= 0 && option.Network == shown.Network && option.Asset == shown.Asset && option.PayTo == shown.PayTo &&
		(option.Scheme == shown.Scheme || option.Scheme == x402.SchemeBatch || shown.Scheme == x402.SchemeBatch)
}

// remember notes the terms that the model is about to see.
func (s *server) remember(shown summary) { s.shown.Add(shown.Listing, shown.resource) }

// offer returns the option of a resource that the wallet would pay.
func (s *server) offer(r listed.Resource) (buyer.Offer, error) {
	b, _ := s.newBuyer()
	return b.Choose(buyer.Request{URL: r.Resource}, r.Accepts)
}

func (s *server) offerWithoutLimits(r listed.Resource) (buyer.Offer, error) {
	b, _ := s.newBuyer()
	b.Budget = unlimited{}
	return b.Choose(buyer.Request{URL: r.Resource}, r.Accepts)
}

// unlimited is a budget for reading a price. It is never asked to reserve.
type unlimited struct{ buyer.Budget }

func (unlimited) Check(buyer.Spend) error { return nil }

// idOf returns the id by which the model names a resource. Other Bazaars give none, so theirs are derived.
func (s *server) idOf(r listed.Resource) string {
	var network string // chooses among several listings
	if len(r.Souk.Listings) > 1 {
		offer, _ := s.offer(r)
		network = cmp.Or(offer.Requirements.Network, stellar.Testnet.ID)
	}
	for _, listing := range r.Souk.Listings {
		if id, err := uuid.Parse(listing.ID); err == nil && (network == "" || listing.Network == network) {
			return id.String()
		}
	}
	sum := sha256.Sum256([]byte(r.Method + " " + r.Resource + " " + r.ToolName))
	return fmt.Sprintf("%x", sum[:10])
}

var derivedID = regexp.MustCompile(`^[0-9a-f]{20}$`)

type searchInput struct {
	Query  string `json:"query" jsonschema:"what is needed, in plain English, such as: weather forecast under 1 cent"`
	Type   string `json:"type,omitempty" jsonschema:"http or mcp; both unless given"`
	Limit  int    `json:"limit,omitempty" jsonschema:"results on a page; 8 unless given, and at most 25"`
	Cursor string `json:"cursor,omitempty" jsonschema:"nextCursor of the previous page, with the other arguments unchanged"`
}

type searchOutput struct {
	Results        []summary `json:"results"`
	WeakNotice     string    `json:"weakNotice,omitempty"`
	WeakResults    []summary `json:"weakResults,omitempty"`
	FilterNotice   string    `json:"filterNotice,omitempty"`
	LeftToday      string    `json:"leftToday,omitempty"`
	PartialResults bool      `json:"partialResults,omitzero"`
	NextCursor     string    `json:"nextCursor,omitempty"`
}

// opaque is the form of a cursor that can be shown outside "untrusted".
var opaque = regexp.MustCompile(`^[\w.~+/=:-]+$`)

func (s *server) search(ctx context.Context, in searchInput, _ jsontext.Value) answer {
	if strings.TrimSpace(in.Query) == "" || !slices.Contains([]string{"", bazaar.TypeHTTP, bazaar.TypeMCP}, in.Type) {
		return fail("Give a query of some words. type, if given, is http or mcp.", nil)
	}
	query := bazaar.Query{Type: in.Type, Limit: min(cmp.Or(max(in.Limit, 0), defaultResults), maxResults), Cursor: in.Cursor, Weak: true}
	if limits, _ := s.Wallet.Limits(); !limits.Pubnet || len(s.Chains) == 1 {
		query.Network = stellar.Testnet.ID
	}
	page, err := s.bazaar.Search(ctx, in.Query, query)
	if refusal, ok := errors.AsType[*httpclient.APIError](err); ok && (refusal.Status == http.StatusNotFound || refusal.Status == http.StatusNotImplemented) {
		page.Resources, err = s.searchByWords(ctx, in.Query, query)
	}
	if err != nil {
		return fail("The Bazaar could not be searched. If that lasts, the owner should check SOUK_URL.", err)
	}
	out := searchOutput{FilterNotice: filterNotice(page), PartialResults: page.PartialResults, NextCursor: opaque.FindString(page.Pagination.Cursor)}
	for _, item := range page.Resources {
		r := listed.NewResource(item)
		shown, payable := s.summarize(s.idOf(r), r)
		// Another Bazaar may ignore the filters.
		if !payable || len(out.Results)+len(out.WeakResults) == query.Limit || cmp.Or(in.Type, shown.Type) != shown.Type {
			continue
		}
		s.remember(shown)
		shown.Untrusted.Description = shorten.End(shown.Untrusted.Description, summaryLength)
		if match := item.Souk.Match; match == bazaar.MatchStrong || match == bazaar.MatchWeak {
			shown.Match = match
		}
		if shown.Match == bazaar.MatchWeak {
			out.WeakResults = append(out.WeakResults, shown)
		} else {
			out.Results = append(out.Results, shown)
		}
		if out.LeftToday == "" {
			// It stands for every result, so it leaves out what one seller's payment channel holds.
			out.LeftToday = s.leftToday(listed.Resource{}, r.Accepts)
		}
	}
	if len(out.WeakResults) > 0 {
		out.WeakNotice = discovery.WeakNotice(len(out.Results) > 0 || in.Cursor != "")
	}
	return answer{value: out}
}

// filterNotice says when the filters in a query's words did not do what the model may expect. It quotes nothing of the Bazaar's.
func filterNotice(page bazaar.SearchPage) string {
	var notices []string
	for _, ignored := range page.Souk.Ignored {
		if ignored.Reason == string(discovery.NoCurrency) {
			notices = append(notices, "A price limit in the query was not applied, because it names no known currency. Write it as: under 0.01 USDC.")
		} else {
			notices = append(notices, "A network or type in the query was not applied, because the wallet's network and the type argument come first.")
		}
	}
	if len(page.Resources) == 0 && len(page.Souk.Recognised) > 0 {
		notices = append(notices, "The price, asset, network or type in the query is a hard filter. A search without it may find more.")
	}
	return strings.Join(slices.Compact(notices), " ")
}

// searchByWords serves a Bazaar that only lists. It ranks by how many of the query's words a resource's text has.
func (s *server) searchByWords(ctx context.Context, text string, query bazaar.Query) ([]bazaar.Item, error) {
	words := strings.Fields(strings.ToLower(text))
	byMatches := make([][]bazaar.Item, len(words)+1)
	err := s.scan(ctx, bazaar.Query{Type: query.Type, Network: query.Network}, func(r listed.Resource) bool {
		if _, err := s.offerWithoutLimits(r); err != nil {
			return true
		}
		about, matches := strings.ToLower(fmt.Sprint(r.Resource, " ", r.ToolName, " ", r.ServiceName, " ", r.Description, r.Tags)), 0
		for _, word := range words {
			if strings.Contains(about, word) {
				matches++
			}
		}
		if len(byMatches[matches]) < query.Limit {
			byMatches[matches] = append(byMatches[matches], r.Item)
		}
		return true
	})
	slices.Reverse(byMatches)
	return slices.Concat(byMatches[:len(words)]...), err
}

// scan visits the Bazaar's resources until visit returns false.
func (s *server) scan(ctx context.Context, query bazaar.Query, visit func(listed.Resource) bool) error {
	query.Limit = scanPage
	seen := 0
	for item, err := range s.bazaar.All(ctx, query) {
		if seen++; err != nil || seen > maxScanned || !visit(listed.NewResource(item)) {
			return err
		}
	}
	return nil
}

const errNoListing = listed.Mistake("there is no such listing for sale; take an id from search")

// lookUp returns a listing as its Bazaar has it now. One that gives no ids cannot be asked for a single listing, so the last search's answer serves.
func (s *server) lookUp(ctx context.Context, id string) (found listed.Resource, err error) {
	// Only one spelling of an id is taken, since terms and unfinished payments are kept by it.
	if parsed, err := uuid.Parse(id); err == nil && parsed.String() == id {
		listing, err := s.bazaar.Get(ctx, id)
		if refusal, ok := errors.AsType[*httpclient.APIError](err); ok && refusal.Status == http.StatusNotFound || err == nil && !listing.IsForSale() {
			err = errNoListing
		}
		return listed.NewResource(listing.Item), err
	}
	found, ok := s.shown.Get(id)
	if !ok && derivedID.MatchString(id) {
		err = s.scan(ctx, bazaar.Query{}, func(r listed.Resource) bool {
			found, ok = r, s.idOf(r) == id
			return !ok
		})
	}
	if !ok {
		return listed.Resource{}, cmp.Or(err, error(errNoListing))
	}
	return found, nil
}

type describeInput struct {
	Listing string `json:"listing" jsonschema:"a listing's id, from search"`
}

func (s *server) describe(ctx context.Context, in describeInput, _ jsontext.Value) answer {
	r, err := s.lookUp(ctx, in.Listing)
	if err != nil {
		return fail("The listing could not be read.", err)
	}
	shown, _ := s.summarize(in.Listing, r)
	s.remember(shown)
	shown.Untrusted.Details = new(r.Details())
	return answer{value: shown}
}
