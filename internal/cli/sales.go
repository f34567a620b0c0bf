package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/books"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/httpclient"
)

// Sales holds the subcommands of souk sales.
type Sales struct {
	sellerFlags `embed:""`

	Show  salesShowCmd  `cmd:"" default:"withargs" help:"Show totals, sales and a link to the books' page. This is the default."`
	Close salesCloseCmd `cmd:"" help:"Make sure that an uncollected sale is never collected, so that you can refund it."`
}

type salesShowCmd struct {
	Since       string `placeholder:"DATE" help:"The first UTC day: a date such as 2026-01-31, today or yesterday. By default 30 days are shown, or with --csv or --uncollected all."`
	Until       string `placeholder:"DATE" help:"The last UTC day. By default, today."`
	Limit       uint   `default:"20" help:"How many sales and routes to show. 0 shows all sales."`
	Uncollected bool   `help:"List only the sales whose success nobody collected, all of them."`
	CSV         bool   `name:"csv" help:"Print every sale as CSV."`
}

// A salesReport is what souk sales prints.
type salesReport struct {
	books.Totals
	Sales     []books.Sale `json:"sales"`
	MoreSales bool         `json:"moreSales"`
	// Uncollected are from all the days that the books hold, unless --uncollected is given a period.
	Uncollected     []books.Sale `json:"uncollected"`
	MoreUncollected bool         `json:"moreUncollected"`
	Link            string       `json:"link"`
	LinkExpiresAt   time.Time    `json:"linkExpiresAt"`
}

func (c *salesShowCmd) Run(ctx context.Context, sales *Sales) error {
	if c.CSV && sales.JSON {
		return setting.Errorf("--csv", "it cannot be used with --json")
	}
	period, err := c.period(time.Now().UTC())
	if err != nil {
		return err
	}
	api, err := sales.connect(ctx, signin.Read)
	if err != nil {
		return err
	}
	if c.CSV {
		return sales.service().Explain(download(ctx, api, books.CSVPath+"?"+period+"&uncollected="+strconv.FormatBool(c.Uncollected), os.Stdout))
	}
	report, err := c.read(ctx, api, period)
	switch {
	case err != nil:
		return sales.service().Explain(err)
	case sales.JSON:
		return printJSON(report)
	}
	return report.print(os.Stdout, c.Uncollected)
}

// period returns the query that selects the days.
func (c *salesShowCmd) period(now time.Time) (string, error) {
	first, last, err := parseDays(c.Since, c.Until, now)
	if err != nil {
		return "", err
	}
	query := url.Values{"since": {""}, "until": {last.Format(time.DateOnly)}}
	if c.Since != "" {
		query.Set("since", first.Format(time.DateOnly))
	} else if !c.CSV && !c.Uncollected {
		query.Set("since", last.AddDate(0, 0, 1-books.DefaultDays).Format(time.DateOnly))
	}
	return query.Encode(), nil
}

func (c *salesShowCmd) read(ctx context.Context, api httpclient.API, period string) (r salesReport, err error) {
	limit := int(min(cmp.Or(c.Limit, math.MaxInt32), math.MaxInt32))
	if err := api.Do(ctx, http.MethodGet, fmt.Sprintf("%s?%s&limit=%d", books.TotalsPath, period, limit), nil, &r.Totals); err != nil {
		return r, err
	}
	if c.Uncollected {
		r.Uncollected, _, err = readSales(ctx, api, period+"&uncollected=true", math.MaxInt32)
	} else if r.Sales, r.MoreSales, err = readSales(ctx, api, period, limit); err == nil {
		r.Uncollected, r.MoreUncollected, err = readSales(ctx, api, "uncollected=true", limit)
	}
	if err != nil {
		return r, err
	}
	var link books.Link
	err = api.Do(ctx, http.MethodPost, books.LinksPath, nil, &link)
	r.Link, r.LinkExpiresAt = api.URL+link.Path, link.ExpiresAt
	return r, err
}

func readSales(ctx context.Context, api httpclient.API, query string, limit int) (sales []books.Sale, more bool, err error) {
	for cursor := new(""); cursor != nil && len(sales) < limit; more = cursor != nil {
		var page books.Page
		path := fmt.Sprintf("%s?%s&limit=%d&cursor=%s", books.SalesPath, query, limit-len(sales), url.QueryEscape(*cursor))
		if err := api.Do(ctx, http.MethodGet, path, nil, &page); err != nil {
			return nil, false, err
		}
		sales, cursor = append(sales, page.Items...), page.Pagination.Cursor
	}
	return sales, more, nil
}

type salesCloseCmd struct {
	ID string `arg:"" help:"The sale's id, as souk sales --uncollected shows it."`
}

func (c *salesCloseCmd) Run(ctx context.Context, sales *Sales) error {
	id, err := uuid.Parse(c.ID)
	if err != nil {
		return errors.New("that is not a sale's id; `souk sales --uncollected` shows ids")
	}
	api, err := sales.connect(ctx, signin.Manage)
	if err != nil {
		return err
	}
	// Read first, so that nothing can fail between closing the sale and saying so.
	var page books.Page
	var sale books.Sale
	if err = api.Do(ctx, http.MethodGet, books.SalesPath+"?limit=1", nil, &page); err == nil {
		err = api.Do(ctx, http.MethodPost, books.SalesPath+"/"+id.String()+"/close", nil, &sale)
	}
	if err != nil {
		return sales.service().Explain(err)
	}
	return sales.printResult(sale, "Closed. Nobody has collected it or can, so you may refund %s to %s, if you have not yet.", page.Assets.Format(sale.Asset, sale.Amount), sale.Payer)
}
