package pages

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// chartedVersions and chartedMarks bound the cost and the size of a chart, however long the history is.
	chartedVersions, chartedMarks = 1000, 50
	cachedCharts                  = 256
)

// A pricePoint is a version that a chart shows.
type pricePoint struct {
	version int
	at      time.Time
	// amount is in base units, and zero while the listing is not sold for the charted asset.
	amount float64
	price  string
	// mark is "payee", "withdrawn" or empty.
	mark string
}

// A chartKey names a listing's history up to a version. Content is withheld only together with a new version, so a cached chart never shows too much.
type chartKey struct {
	listing uuid.UUID
	version int
	updated time.Time // tells apart two versions with one number, after a restore
}

// pricePoints follows the first option in the asset that the listing last asked for first, since that is what stock buyers pay.
func pricePoints(events []timeline.Event, price func(x402.Requirements) string) (points []pricePoint) {
	offers, asset := make([][]x402.Requirements, len(events)), ""
	for i, e := range events {
		var content struct {
			Accepts []x402.Requirements `json:"accepts"`
		}
		if e.State == string(bazaar.Published) && json.Unmarshal(e.Content, &content) == nil && len(content.Accepts) > 0 {
			offers[i], asset = content.Accepts, content.Accepts[0].Asset
		}
	}
	var last pricePoint
	for i, e := range events {
		point := pricePoint{version: e.Version.Version, at: e.CreatedAt}
		if j := slices.IndexFunc(offers[i], func(o x402.Requirements) bool { return o.Asset == asset }); j >= 0 {
			point.amount, _ = strconv.ParseFloat(offers[i][j].Amount, 64) // The catalog lists only whole numbers.
			point.price = price(offers[i][j])
		}
		switch {
		case len(points) == 0:
		case e.State == string(bazaar.Quarantined) && last.amount > 0:
			point.mark = "withdrawn"
		case e.ChangesPayee():
			point.mark = "payee"
		}
		if point.amount != last.amount || point.mark != "" {
			points, last = append(points, point), point
		}
	}
	return points
}

// A priceChart is drawn in a square of 100 units, which the page stretches to fit.
type priceChart struct {
	Line                   string // an SVG path
	Marks                  []chartMark
	Lowest, Highest        string
	Start                  time.Time
	HasPayee, HasWithdrawn bool
}

type chartMark struct {
	Kind, X string
	Version int
	At      time.Time
}

// chart returns nil for a listing that shows no price in any version.
func (s *site) chart(ctx context.Context, item discovery.Item, now time.Time) (*priceChart, error) {
	listing := item.Souk.Listings[0]
	key := chartKey{listing.ID, listing.Version, item.LastUpdated}
	points, cached := s.charts.Get(key)
	if !cached {
		events, err := s.events(ctx, listing.ID, max(listing.Version-chartedVersions, 0), listing.Version)
		if err != nil {
			return nil, err
		}
		points = pricePoints(events, s.priceOf)
		s.charts.Add(key, points)
	}
	if len(points) == 0 || item.ContentWithheld {
		return nil, nil //nolint:nilnil // No chart is no error.
	}
	return draw(points, now), nil
}

func draw(points []pricePoint, now time.Time) *priceChart {
	first, lowest, highest := points[0], points[0], points[0]
	for _, p := range points {
		if p.amount > highest.amount {
			highest = p
		} else if p.amount > 0 && p.amount < lowest.amount {
			lowest = p
		}
	}
	chart := &priceChart{Start: first.at, Lowest: lowest.price, Highest: highest.price}
	// The last twentieth is kept for the current price, or a recent change would not show.
	span := max(now.Sub(first.at), points[len(points)-1].at.Sub(first.at)*20/19, time.Second)
	var line strings.Builder
	drawing := false
	for _, p := range points {
		x := strconv.FormatFloat(100*float64(p.at.Sub(first.at))/float64(span), 'f', 1, 64)
		y := strconv.FormatFloat(100-90*p.amount/highest.amount, 'f', 1, 64)
		switch {
		case drawing && p.amount > 0:
			fmt.Fprintf(&line, "H%sV%s", x, y)
		case drawing:
			fmt.Fprintf(&line, "H%s", x)
		case p.amount > 0:
			fmt.Fprintf(&line, "M%s %s", x, y)
		}
		if drawing = p.amount > 0; p.mark != "" {
			chart.Marks = append(chart.Marks, chartMark{Kind: p.mark, X: x, Version: p.version, At: p.at})
			chart.HasPayee, chart.HasWithdrawn = chart.HasPayee || p.mark == "payee", chart.HasWithdrawn || p.mark == "withdrawn"
		}
	}
	if drawing {
		line.WriteString("H100")
	}
	chart.Line, chart.Marks = line.String(), chart.Marks[max(len(chart.Marks)-chartedMarks, 0):]
	return chart
}
