package books

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/spreadsheet"
)

// csvWriteTimeout is for each page, since a whole export can outlast the server's limit for an answer.
const csvWriteTimeout = time.Minute

var csvHeader = []string{
	"time_utc", "state", "amount", "symbol", "calls", "operation", "resource", "route", "named_by",
	"payer", "pay_to", "transaction", "base_units", "forfeited_base_units", "asset", "network", "scheme", "id",
}

// serveCSV reads a page at a time, so it holds neither the sales nor a connection while its client reads.
func (b *Books) serveCSV(c *gin.Context) error {
	q, err := b.readQuery(c, "uncollected", "token")
	if err != nil {
		return err
	}
	ctx, heading := c.Request.Context(), b.heading(q)
	sales, err := b.sales(ctx, q, cursor{}, maxLimit)
	if err != nil {
		return err
	}
	c.Header("Content-Type", "text/csv; charset=utf-8")
	c.Header("Content-Disposition", fmt.Sprintf(`attachment; filename="sales-%s-to-%s.csv"`, heading.Since, heading.Until))
	for rows := [][]string{csvHeader}; err == nil; rows = rows[:0] {
		for _, s := range sales {
			rows = append(rows, []string{
				s.Time.Format(time.DateTime), string(s.State), heading.Assets.units(s.Asset, s.Amount), heading.Assets[s.Asset].Symbol,
				strconv.FormatInt(s.Calls, 10), s.Operation, s.Resource, s.Route, string(s.NamedBy),
				s.Payer, s.PayTo, s.Transaction, s.Amount, s.Forfeited, s.Asset, heading.Network, s.Scheme, s.ID.String(),
			})
		}
		_ = http.NewResponseController(c.Writer).SetWriteDeadline(time.Now().Add(csvWriteTimeout)) // Without it, the server's own limit holds.
		if clientLeft := spreadsheet.WriteCSV(c.Writer, rows) != nil; clientLeft || len(sales) < maxLimit {
			return nil //nolint:nilerr // Nobody is left to tell.
		}
		sales, err = b.sales(ctx, q, cursorOf(sales[len(sales)-1]), maxLimit)
	}
	// Breaking the connection keeps a part from passing for the whole.
	jobs.Failed(ctx, "books", err)
	panic(http.ErrAbortHandler)
}
