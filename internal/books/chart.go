package books

import (
	"math"
	"strconv"
	"time"
)

// A chart shows one asset's revenue by day and by route. Only its lengths are rounded.
type chart struct {
	Total, Today, BestDay Sum
	Days, Routes          []bar
}

// A bar is a sum, and its length as a percentage of the longest.
type bar struct {
	Sum
	Place  int // of a day in the period, from 0
	Length float64
}

func newChart(total Sum, totals Totals, p period) chart {
	c := chart{Total: total, Today: Sum{Amount: "0"}}
	c.Days, c.BestDay = barsOf(total.Asset, totals.Days)
	c.Routes, _ = barsOf(total.Asset, totals.Routes)
	for i, b := range c.Days {
		date, _ := time.Parse(time.DateOnly, b.Day) // Postgres wrote it.
		if c.Days[i].Place = int(date.Sub(p.start) / day); b.Day == totals.Until {
			c.Today = b.Sum
		}
	}
	return c
}

func barsOf(asset string, sums []Sum) (bars []bar, largest Sum) {
	var longest float64
	for _, sum := range sums {
		if sum.Asset == asset {
			length, _ := strconv.ParseFloat(sum.Amount, 64) // Postgres wrote it.
			if bars = append(bars, bar{Sum: sum, Length: length}); length > longest {
				longest, largest = length, sum
			}
		}
	}
	for i := range bars {
		bars[i].Length = math.Ceil(100 * bars[i].Length / longest) // so that any sale shows
	}
	return bars, largest
}
