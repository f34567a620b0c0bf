package ledgerwatch

import (
	"slices"
	"time"
)

// forecastWindow is how many recent ledgers a forecast is made from.
const forecastWindow = 12

// An observation says that a ledger closed after one poll started and by the time the next did.
type observation struct {
	ledger    uint32
	after, by time.Time
	resumed   bool // the ledgers before it were not watched
}

// A forecast predicts when the next ledger will close. On a steady network, little more
// than one poll per ledger is enough. The more the close times vary, the earlier polling starts.
type forecast struct {
	target     time.Duration // the network's own setting
	closes     []observation
	interval   time.Duration
	jitter     time.Duration // the most that a recent close is known to have been early or late
	advance    time.Duration // how much earlier than predicted to poll, while polls keep finding the ledger already closed
	due        time.Time
	dueUnknown bool // the interval is known, but not when the next close is due
}

func newForecast(target time.Duration, now time.Time) forecast {
	return forecast{target: target, interval: target, due: now}
}

// isMeasured reports whether enough ledgers have been seen to predict the next. Until then, due is the last close.
func (f forecast) isMeasured() bool { return len(f.closes) > 2 }

// fastPoll is the time between polls while someone waits for a ledger.
func (f forecast) fastPoll() time.Duration { return max(f.interval/100, 10*time.Millisecond) }

// afterIdle returns the forecast after some ledgers have closed unwatched.
func (f forecast) afterIdle() forecast {
	f.dueUnknown = true
	return f
}

// with returns the forecast after one more close.
func (f forecast) with(last observation) forecast {
	last.resumed, f.dueUnknown = f.dueUnknown, false
	f.closes = append(slices.Clone(f.closes[max(0, len(f.closes)-forecastWindow):]), last)
	if f.due = last.by; !f.isMeasured() {
		return f
	}

	first := f.closes[0]
	if f.interval = f.target; deviation(first, last, f.target) > 0 {
		f.interval = max(last.by.Sub(first.by)/time.Duration(last.ledger-first.ledger), time.Millisecond)
	}
	f.jitter = 0
	for i, s := range f.closes[1:] {
		if !s.resumed {
			f.jitter = max(f.jitter, deviation(f.closes[i], s, f.interval))
		}
	}

	if last.after.Equal(f.closes[len(f.closes)-2].by) {
		// The first poll already found this ledger, so it may have been late. Poll earlier each time, until a poll is too early.
		f.advance = min(max(2*f.advance, f.fastPoll()/8), f.interval/2)
		f.due = last.by.Add(f.interval - f.advance)
	} else {
		f.advance = 0
		f.due = last.after.Add(f.interval + min(f.fastPoll(), last.by.Sub(last.after)))
	}
	return f
}

// deviation returns the smallest error that two observations prove in the assumption of one ledger per interval.
func deviation(a, b observation, interval time.Duration) time.Duration {
	expected := interval * time.Duration(b.ledger-a.ledger)
	return max(b.after.Sub(a.by)-expected, expected-b.by.Sub(a.after), 0)
}

// pause returns how long after a poll at now the next should start.
func (f forecast) pause(now time.Time, hurried bool) time.Duration {
	const shortest = 20 * time.Millisecond
	slowPoll, untilDue := min(max(f.interval/4, shortest), time.Second), f.due.Sub(now)
	switch {
	case f.dueUnknown && hurried:
		return max(f.interval/20, shortest)
	case f.dueUnknown:
		return slowPoll
	case !f.isMeasured():
		return min(max(-untilDue/8, shortest), slowPoll)
	case untilDue > 2*f.jitter:
		// A network that has been slow may recover at any time.
		return min(max(untilDue-2*f.jitter, f.fastPoll()), 2*f.target)
	case hurried:
		// Fast polling is wasted long before a ledger is due, or long after.
		return min(max(f.fastPoll(), untilDue-f.interval/5, -untilDue/20), slowPoll)
	}
	return min(max(f.fastPoll(), shortest, f.jitter, -untilDue), slowPoll)
}
