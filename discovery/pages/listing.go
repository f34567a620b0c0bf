package pages

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/logformat"
	"github.com/souk402/souk/internal/terminal"
	"github.com/souk402/souk/internal/timeline"
	"github.com/souk402/souk/internal/x402"
)

const (
	versionsPerPage = 10
	// A version that rewrites a schema links to its full difference past these.
	maxChangesShown = 8
	maxValueLength  = 240
)

var listingTemplate = parse("listing.html")

type listingPage struct {
	card
	Listing  discovery.ListingFacts
	Options  []paymentOption
	Contract contract
	Command  string
	Program  string
	Expected time.Duration
	History  historyPage
	Audit    string
	// Asked is set when the visitor has just asked for a recheck.
	Asked bool
}

type paymentOption struct {
	x402.Requirements
	Token bazaar.Token
	Price string
	Known bool
	// Receives is "yes", "no", or empty if it is not known.
	Receives string
}

type historyPage struct {
	Events []event
	// Older and Newer are the latest versions of the pages on either side, or zero.
	Older, Newer int
}

type event struct {
	timeline.Event
	Paid     string
	Observed []string
	Shown    []change
	Omitted  int
}

type change struct {
	Label, From, To       string
	MovesMoney, Addresses bool
}

func (s *site) listing(c *gin.Context) error {
	ctx := c.Request.Context()
	item, err := s.Catalog.Get(ctx, c.Param("id"))
	if err != nil {
		return err
	}
	page := listingPage{card: s.cards(item)[0], Listing: item.Souk.Listings[0], Options: s.options(item), Asked: c.Query("asked") != ""}
	if extension := item.Extensions["bazaar"].Extension; extension != nil {
		page.Contract = readContract(*extension)
	}
	switch {
	case item.State != bazaar.Published:
	case item.Type == bazaar.MCP:
		page.Program = s.toolProgram(item, page.Contract.input)
	default:
		page.Command = s.payCommand(item, page.Contract.input)
	}
	if standard := page.Listing.Standard; standard != nil {
		page.Expected = time.Duration(standard.ExpectedSeconds) * time.Second
	}
	page.Audit = "souk audit --url " + terminal.Quote(baseURL(c)) + " " + page.Listing.ID.String()
	last, err := strconv.Atoi(c.Query("version"))
	if err != nil || last < 1 || last > page.Listing.Version {
		last = page.Listing.Version
	}
	if page.History, err = s.history(ctx, page.Listing, last); err != nil {
		return err
	}
	render(c, http.StatusOK, listingTemplate, frame{Title: page.Name, Page: page})
	return nil
}

func (s *site) options(item discovery.Item) []paymentOption {
	options := make([]paymentOption, len(item.Accepts))
	for i, accepted := range item.Accepts {
		facts := item.Souk.Options[i]
		o := paymentOption{Requirements: accepted, Token: facts.Token, Price: s.price(accepted.Network, accepted.Asset, accepted.Amount)}
		_, o.Known = s.Assets.Find(accepted.Network, accepted.Asset)
		if facts.Receivable != nil {
			o.Receives = map[bool]string{true: "yes", false: "no"}[*facts.Receivable]
		}
		options[i] = o
	}
	return options
}

// history reads the page of versions that ends with last, newest first. It
// costs the same however long the history is.
func (s *site) history(ctx context.Context, listing discovery.ListingFacts, last int) (historyPage, error) {
	page := historyPage{Older: max(last-versionsPerPage, 0)}
	if last < listing.Version {
		page.Newer = min(last+versionsPerPage, listing.Version)
	}
	var versions []logformat.Version
	// The version before the page is read too, for the first one's differences.
	for next := max(page.Older, 1); next <= last; {
		more, through, err := s.History.Versions(ctx, listing.ID, next, last)
		if err != nil {
			return page, err
		}
		versions, next = append(versions, more...), through+1
	}
	price := func(asset, amount string) string { return s.price(listing.Network, asset, amount) }
	var narrator timeline.Narrator
	for _, v := range versions {
		if e := narrator.Next(v); v.Version > page.Older {
			page.Events = append(page.Events, present(e, price))
		}
	}
	slices.Reverse(page.Events)
	return page, nil
}

func present(told timeline.Event, price func(asset, amount string) string) event {
	e := event{Event: told, Observed: told.Observations(func(address string) string { return "`" + shortAddress(address) + "`" })}
	if paid := told.Evidence.Settlement; paid != nil {
		e.Paid = price(paid.Asset, paid.Amount)
	}
	var others []change
	for _, c := range told.Changes {
		from, to := c.Sides(price)
		shown := change{Label: c.Label(), From: clip(from, maxValueLength), To: clip(to, maxValueLength), MovesMoney: c.Kind != timeline.Other}
		shown.Addresses = c.Kind == timeline.Owner || c.Kind == timeline.Payee
		if c.Field == "/trust" {
			shown.From, shown.To = strings.ReplaceAll(from, "_", " "), strings.ReplaceAll(to, "_", " ")
		}
		switch {
		case c.Kind == timeline.Payee && len(e.Shown) > 0 && e.Shown[0].From == from && e.Shown[0].To == to && told.Changes[0].Kind == timeline.Owner:
			e.Shown[0].Label = "owner and payee"
		case shown.MovesMoney:
			e.Shown = append(e.Shown, shown)
		case len(others) < maxChangesShown:
			others = append(others, shown)
		default:
			e.Omitted++
		}
	}
	e.Shown = append(e.Shown, others...)
	return e
}
