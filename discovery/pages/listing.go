package pages

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/sdk/x402"
)

var listingTemplate = parse("listing.html")

type listingPage struct {
	card
	Listing discovery.ListingFacts
	Status  status
	Options []paymentOption
	// Others are the origin's options that pay someone else, and OtherIsFirst reports that stock buyers take one.
	Others       []paymentOption
	OtherIsFirst bool
	Contract     contract
	Pay          payCommand
	Expected     time.Duration
	History      historyPage
	Chart        *priceChart
	Feed         string
	Audit        string
}

type paymentOption struct {
	x402.Requirements
	Token          bazaar.Token
	Price          string
	Known, Instant bool
	// Receives is "yes", "no", or empty if it is not known.
	Receives string
}

func (s *site) listing(c *gin.Context) error {
	ctx := c.Request.Context()
	item, err := s.Catalog.Get(ctx, c.Param("id"))
	if err != nil {
		return err
	}
	page := listingPage{card: s.cards(item)[0], Listing: item.Souk.Listings[0], Options: s.options(item)}
	page.ShownPath = page.Path
	if page.Status, err = s.status(c, item); err != nil {
		return err
	}
	for _, other := range item.Souk.OtherOptions {
		page.Others = append(page.Others, paymentOption{Requirements: other.Requirements, Price: s.priceOf(other.Requirements)})
	}
	page.OtherIsFirst = slices.ContainsFunc(item.Souk.OtherOptions, func(o bazaar.OtherOption) bool { return o.Position == 0 })
	if extension, ok := item.Extensions[rules.ExtensionKey]; ok {
		page.Contract = readContract(extension)
	}
	if item.State == bazaar.Published {
		page.Pay = s.payCommand(baseURL(c), item, page.Contract)
	}
	if standard := page.Listing.Standard; standard != nil {
		page.Expected = time.Duration(standard.ExpectedSeconds) * time.Second
	}
	page.Audit = s.auditCommand(baseURL(c), page.Listing)
	last, err := strconv.Atoi(c.Query("version"))
	if err != nil || last < 1 || last > page.Listing.Version {
		last = page.Listing.Version
	}
	if page.History, err = s.history(ctx, page.Listing, last); err != nil {
		return err
	}
	if page.Chart, err = s.chart(ctx, item, time.Now()); err != nil {
		return err
	}
	page.Feed = feedPath(page.Listing.ID)
	return render(c, http.StatusOK, listingTemplate, frame{Title: page.Name, Feed: page.Feed, Page: page})
}

func (s *site) options(item discovery.Item) []paymentOption {
	options := make([]paymentOption, len(item.Accepts))
	for i, accepted := range item.Accepts {
		facts := item.Souk.Options[i]
		o := paymentOption{Requirements: accepted, Token: facts.Token, Price: s.priceOf(accepted), Instant: facts.Instant}
		_, o.Known = s.Assets.Find(accepted.Network, accepted.Asset)
		if facts.Receivable != nil {
			o.Receives = map[bool]string{true: "yes", false: "no"}[*facts.Receivable]
		}
		options[i] = o
	}
	return options
}
