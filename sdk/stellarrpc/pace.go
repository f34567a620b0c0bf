package stellarrpc

import (
	"slices"
	"time"
)

const (
	// TargetInterval is the time between ledgers unless the network says otherwise.
	TargetInterval = 5 * time.Second
	// paceWindow is how many closes a forecast is made from.
	paceWindow = 12
)

// A sighting brackets a close between the starts of two polls.
type sighting struct {
	ledger    uint32
	after, by time.Time
	resumed   bool // the closes before it went unwatched
}

// A pace forecasts the next close. On a steady network one poll a ledger is
// nearly enough; the more closes stray, the earlier polling starts.
type pace struct {
	target   time.Duration // the network's own setting
	closes   []sighting
	interval time.Duration
	spread   time.Duration // the most that a recent close is known to have been early or late
	creep    time.Duration
	due      time.Time
	adrift   bool // the interval is known, but not when the next close is due
}

func newPace(target time.Duration, now time.Time) pace {
	return pace{target: target, interval: target, due: now}
}

// isMeasured reports whether there is a forecast. Until then, due is the last close.
func (p pace) isMeasured() bool { return len(p.closes) > 2 }

// eager is the time between polls while a close is awaited.
func (p pace) eager() time.Duration { return max(p.interval/100, 10*time.Millisecond) }

// afterRest returns the forecast once some closes have gone unwatched.
func (p pace) afterRest() pace {
	p.adrift = true
	return p
}

// with returns the forecast after one more close.
func (p pace) with(last sighting) pace {
	last.resumed, p.adrift = p.adrift, false
	p.closes = append(slices.Clone(p.closes[max(0, len(p.closes)-paceWindow):]), last)
	if p.due = last.by; !p.isMeasured() {
		return p
	}

	first := p.closes[0]
	if p.interval = p.target; strayed(first, last, p.target) > 0 {
		p.interval = max(last.by.Sub(first.by)/time.Duration(last.ledger-first.ledger), time.Millisecond)
	}
	p.spread = 0
	for i, s := range p.closes[1:] {
		if !s.resumed {
			p.spread = max(p.spread, strayed(p.closes[i], s, p.interval))
		}
	}

	if last.after.Equal(p.closes[len(p.closes)-2].by) {
		// The first poll found it, and so may have been late. Try ever earlier until one is too soon.
		p.creep = min(max(2*p.creep, p.eager()/8), p.interval/2)
		p.due = last.by.Add(p.interval - p.creep)
	} else {
		p.creep = 0
		p.due = last.after.Add(p.interval + min(p.eager(), last.by.Sub(last.after)))
	}
	return p
}

// strayed returns the least by which two closes can have differed from an interval a ledger.
func strayed(a, b sighting, interval time.Duration) time.Duration {
	expected := interval * time.Duration(b.ledger-a.ledger)
	return max(b.after.Sub(a.by)-expected, expected-b.by.Sub(a.after), 0)
}

// pause returns how long after a poll at now the next should start.
func (p pace) pause(now time.Time, hurried bool) time.Duration {
	const shortest = 20 * time.Millisecond
	relaxed, untilDue := min(max(p.interval/4, shortest), time.Second), p.due.Sub(now)
	switch {
	case p.adrift && hurried:
		return max(p.interval/20, shortest)
	case p.adrift:
		return relaxed
	case !p.isMeasured():
		return min(max(-untilDue/8, shortest), relaxed)
	case untilDue > 2*p.spread:
		// A network that has been slow may recover at any time.
		return min(max(untilDue-2*p.spread, p.eager()), 2*p.target)
	case hurried:
		// Long before a close is due, or long after, haste is wasted.
		return min(max(p.eager(), untilDue-p.interval/5, -untilDue/20), relaxed)
	}
	return min(max(p.eager(), shortest, p.spread, -untilDue), relaxed)
}
