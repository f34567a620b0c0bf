package books

import (
	"context"
	_ "embed" // for the template
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	// DefaultDays is the period of the page and of souk sales.
	DefaultDays = 30

	shownRoutes   = 10
	shownSales    = 15
	shownListings = 500
)

var pagePeriods = []int{7, DefaultDays, 90, KeptDays}

//go:embed page.html
var pageText string

var pageTemplate = pages.Parse(pageText)

// A page is the data for page.html.
type page struct {
	Totals
	Period       int // in days
	Periods      []int
	Charts       []chart
	Recent       []Sale
	NotCollected []Sale
	MoreToRefund bool
	Listings     []bazaar.Listing
	MoreListings bool
	ExpiresAt    time.Time

	token string
}

// PeriodLink returns the address of this page for another period.
func (p page) PeriodLink(days int) string {
	return PagePath + "?" + url.Values{"days": {strconv.Itoa(days)}, "token": {p.token}}.Encode()
}

// CSVLink returns the address of this period's export.
func (p page) CSVLink() string {
	return CSVPath + "?" + url.Values{"since": {p.Since}, "token": {p.token}}.Encode()
}

// A saleList is the data for the template of that name.
type saleList struct {
	Sales  []Sale
	Assets Assets
}

// List pairs sales with what their amounts need.
func (p page) List(sales []Sale) saleList { return saleList{sales, p.Assets} }

func (b *Books) servePage(c *gin.Context) error {
	seller, err := b.linkHolder(c)
	if err != nil {
		return err
	}
	p := page{Periods: pagePeriods, ExpiresAt: seller.ExpiresAt, token: c.Query("token")}
	if p.Period, err = strconv.Atoi(c.DefaultQuery("days", strconv.Itoa(DefaultDays))); err != nil || p.Period < 1 || p.Period > KeptDays {
		return httpapi.BadRequest("The number of days must be from 1 to " + strconv.Itoa(KeptDays) + ".")
	}
	if err := b.catchUpToRead(c); err != nil {
		return err
	}
	if err := b.fill(c.Request.Context(), &p, seller, time.Now()); err != nil {
		return err
	}
	return pageTemplate.Serve(c, "Your sales", p)
}

func (b *Books) fill(ctx context.Context, p *page, seller signin.Identity, now time.Time) (err error) {
	shown, kept := query{seller: seller, period: lastDays(now, p.Period)}, query{seller: seller, period: keptPeriod(now)}
	if p.Totals, err = b.totals(ctx, shown, shownRoutes); err != nil {
		return err
	}
	for _, total := range p.Total {
		p.Charts = append(p.Charts, newChart(total, p.Totals, shown.period))
	}
	if p.Recent, err = b.sales(ctx, kept, cursor{}, shownSales); err != nil {
		return err
	}
	kept.notCollected = true
	if p.NotCollected, err = b.sales(ctx, kept, cursor{}, shownSales+1); err != nil {
		return err
	}
	p.NotCollected, p.MoreToRefund = firstOf(p.NotCollected, shownSales)

	// An API key owns no listing, so it is shown those of its recent payees, which anyone may see.
	owners := []string{seller.Account}
	for _, sale := range p.Recent {
		owners = append(owners, stellar.MustAddress(sale.PayTo).Base().String())
	}
	p.Listings, err = bazaar.OwnedBy(ctx, b.Pool, seller.Network, slices.Compact(owners), shownListings+1)
	p.Listings, p.MoreListings = firstOf(p.Listings, shownListings)
	return err
}

func firstOf[T any](all []T, limit int) (first []T, more bool) {
	return all[:min(len(all), limit)], len(all) > limit
}
