package books

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/batch"
)

// totals sums a period. It names the largest routes of each asset, and puts the rest together.
func (b *Books) totals(ctx context.Context, q query, routes int) (Totals, error) {
	totals := Totals{Heading: b.heading(q)}
	kinds, firstDays := q.cover(time.Now())
	// One statement, so that the three lists agree while sales arrive.
	rows, _ := b.Pool.Query(ctx, `
		WITH days AS (
			SELECT first_day, asset, sales, amount FROM sale_totals
			WHERE seller = $1 AND network = $2 AND kind = 'day' AND first_day >= $3 AND first_day < $4
		), routes AS (
			SELECT route, named_by, asset, sum(sales) AS sales, sum(amount) AS amount,
			       route = $8 OR row_number() OVER (PARTITION BY asset ORDER BY route = $8, sum(amount) DESC, route, named_by) > $7 AS is_other
			FROM unnest($5::text[], $6::date[]) AS part (kind, first_day),
			LATERAL (SELECT * FROM sale_totals WHERE seller = $1 AND network = $2 AND kind = part.kind AND first_day = part.first_day OFFSET 0) t
			GROUP BY route, named_by, asset
		), sums (day, route, named_by, asset, sales, amount) AS (
			SELECT '', '', '', asset, sum(sales), sum(amount) FROM days GROUP BY asset
			UNION ALL SELECT to_char(first_day, 'YYYY-MM-DD'), '', '', asset, sales, amount FROM days
			UNION ALL SELECT '', route, named_by, asset, sales, amount FROM routes WHERE NOT is_other
			UNION ALL SELECT '', $8, '', asset, sum(sales), sum(amount) FROM routes WHERE is_other GROUP BY asset
		)
		SELECT day, route, named_by, asset, sales::bigint, amount::text FROM sums ORDER BY day, asset, route = $8, sums.amount DESC, route`,
		q.seller.Subject(), q.seller.Network, q.start, q.end, kinds, firstDays, routes, OtherRoutes)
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

// cover returns the fewest sums by route that make up a period. One that reaches today can use this week's or this month's.
func (p period) cover(now time.Time) (kinds []string, firstDays []time.Time) {
	fits := func(end time.Time) bool { return !end.After(p.end) || p.end.After(now) }
	for start := p.start; start.Before(p.end); {
		monthEnd := start.AddDate(0, 1, 1-start.Day())
		weekEnd := slices.MinFunc([]time.Time{start.AddDate(0, 0, 7), monthEnd}, time.Time.Compare)
		kind, end := "route day", start.Add(day)
		switch {
		case start.Day() == 1 && fits(monthEnd):
			kind, end = "route month", monthEnd
		case start.Day()%7 == 1 && fits(weekEnd):
			kind, end = "route week", weekEnd
		}
		kinds, firstDays, start = append(kinds, kind), append(firstDays, start), end
	}
	return kinds, firstDays
}
