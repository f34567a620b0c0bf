package cli

import (
	"cmp"
	"time"

	"github.com/souk402/souk/internal/platform/setting"
)

// parseDays reads --since and --until as UTC days. By default the first is the zero time, and the last is today.
func parseDays(since, until string, now time.Time) (first, last time.Time, err error) {
	if last, err = parseDay("--until", cmp.Or(until, "today"), now); err == nil && since != "" {
		first, err = parseDay("--since", since, now)
	}
	return first, last, err
}

func parseDay(flag, text string, now time.Time) (time.Time, error) {
	today := now.UTC().Truncate(24 * time.Hour)
	switch text {
	case "today":
		return today, nil
	case "yesterday":
		return today.AddDate(0, 0, -1), nil
	}
	day, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return day, setting.Errorf(flag, "it must be a date such as 2026-01-31, today or yesterday")
	}
	return day, nil
}
