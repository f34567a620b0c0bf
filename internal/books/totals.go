package books

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/batch"
)

// totals sums a period. It names the largest routes of each asset, and puts the rest together.
func (b *Books) totals(ctx context.Context, q query, routes int) (Totals, error) {
	totals, months := Totals{Heading: b.heading(q)}, q.wholeMonths(time.Now())
	// One statement, so that the three lists agree while sales arrive.
	rows, _ := b.Pool.Query(ctx, `
		WITH days AS (
			SELECT first_day, asset, sales, amount FROM sale_totals
			WHERE seller = $1 AND network = $2 AND kind = 'day' AND first_day >= $3 AND first_day < $4
		), routes AS (
			SELECT route, named_by, asset, sum(sales) AS sales, sum(amount) AS amount,
			       route = $8 OR row_number() OVER (PARTITION BY asset ORDER BY route = $8, sum(amount) DESC, route, named_by) > $7 AS is_other
			FROM (VALUES ('route day', $3::date, $5::date), ('route month', $5, $6::date), ('route day', $6, $4::date)) AS part (kind, start, stop),
			LATERAL (SELECT * FROM sale_totals
			         WHERE seller = $1 AND network = $2 AND kind = part.kind AND first_day >= start AND first_day < stop OFFSET 0) t
			GROUP BY route, named_by, asset
		), sums (day, route, named_by, asset, sales, amount) AS (
			SELECT '', '', '', asset, sum(sales), sum(amount) FROM days GROUP BY asset
			UNION ALL SELECT to_char(first_day, 'YYYY-MM-DD'), '', '', asset, sales, amount FROM days
			UNION ALL SELECT '', route, named_by, asset, sales, amount FROM routes WHERE NOT is_other
			UNION ALL SELECT '', $8, '', asset, sum(sales), sum(amount) FROM routes WHERE is_other GROUP BY asset
		)
		SELECT day, route, named_by, asset, sales::bigint, amount::text FROM sums ORDER BY day, asset, route = $8, sums.amount DESC, route`,
		q.seller.Subject(), q.seller.Network, q.start, q.end, months.start, months.end, routes, OtherRoutes)
	var sum Sum
	_, err := pgx.ForEachRow(rows, []any{&sum.Day, &sum.Route, &sum.NamedBy, &sum.Asset, &sum.Sales, &sum.Amount}, func() error {
		switch {
		case sum.Day != "":
			totals.Days = append(totals.Days, sum)
		case sum.Route != "":
			totals.Routes = append(totals.Routes, sum)
		default:
			totals.Total = append(totals.Total, sum)
		}
		return nil
	})
	if err != nil {
		return Totals{}, fmt.Errorf("sum sales: %w", err)
	}
	unredeemed, err := batch.Unredeemed(ctx, b.Pool, q.seller.Network, q.seller.Subject())
	for _, earned := range unredeemed {
		totals.Unredeemed = append(totals.Unredeemed, Sum{Asset: earned.Asset, Sales: earned.Calls, Amount: earned.Amount})
	}
	return totals, err
}

// wholeMonths returns the part of a period that monthly sums cover. A period that reaches today covers the rest of this month too.
func (p period) wholeMonths(now time.Time) period {
	monthOf := func(t time.Time) time.Time { return t.AddDate(0, 0, 1-t.Day()) }
	months := period{monthOf(p.start.Add(-day)).AddDate(0, 1, 0), monthOf(p.end)}
	if p.end.After(now) {
		months.end = p.end
	}
	if !months.start.Before(months.end) {
		return period{p.end, p.end}
	}
	return months
}
