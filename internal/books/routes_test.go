package books

import (
	"net/url"
	"testing"
	"time"
)

func FuzzQuery(f *testing.F) {
	f.Add("2026-12-01", "9999-12-31", "1798000000000000_019b7c5e-3f0a-7d21-9c4e-5a8f1b2d6e70")
	now := time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, since, until, after string) {
		if p, err := parsePeriod(url.Values{"since": {since}, "until": {until}}, now); err == nil {
			kept := keptPeriod(now)
			_, days := p.cover(now)
			if p.start.Before(kept.start) || p.end.After(kept.end) || !days[0].Equal(p.start) || !days[len(days)-1].Before(p.end) || len(days) > 35 {
				t.Errorf("got %v, with sums from %v", p, days)
			}
		}
		if c, ok := parseCursor(after); ok {
			if again, _ := parseCursor(c.String()); !again.time.Equal(c.time) || again.id != c.id {
				t.Errorf("%v is read back as %v", c, again)
			}
		}
	})
}
