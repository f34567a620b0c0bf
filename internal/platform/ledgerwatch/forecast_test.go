package ledgerwatch

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/souk402/souk/sdk/stellarrpc"
)

// follow plays a follower against closes that come gap apart, on a clock of its own. Every
// so many ledgers someone waits. It returns, for those, the mean polls and the mean delay.
func follow(gap func() time.Duration, every uint32) (polls float64, delay time.Duration) {
	const ledgers, settling = 600, 8
	now := time.Unix(0, 0)
	f, closes, awaited := newForecast(stellarrpc.TargetInterval, now), now.Add(1234*time.Millisecond), 0
	for ledger := uint32(1); ledger <= ledgers; ledger++ {
		hurried, count, previous := ledger > settling && ledger%every == 0, 0, now
		for ; count == 0 || now.Before(closes); count++ {
			previous, now = now, now.Add(f.pause(now, hurried))
		}
		if hurried {
			awaited, polls, delay = awaited+1, polls+float64(count), delay+now.Sub(closes)
		}
		f, closes = f.with(observation{ledger: ledger, after: previous, by: now}), closes.Add(gap())
	}
	return polls / float64(awaited), delay / time.Duration(awaited)
}

func TestClosesAreSeenSoonAndCheaply(t *testing.T) {
	for _, tt := range []struct {
		name         string
		mean, jitter time.Duration
		polls        float64
		delay        time.Duration
	}{
		{"steady", 5 * time.Second, 0, 1.5, 30 * time.Millisecond},
		{"steady, and slower than its target", 5600 * time.Millisecond, 0, 2, 35 * time.Millisecond},
		{"steady, and faster", 4 * time.Second, 0, 2, 35 * time.Millisecond},
		{"a little uneven", 5 * time.Second, 50 * time.Millisecond, 4, 40 * time.Millisecond},
		{"very uneven", 5600 * time.Millisecond, 400 * time.Millisecond, 22, 50 * time.Millisecond},
	} {
		for _, every := range []uint32{1, 20} {
			random := rand.New(rand.NewPCG(1, 1))
			polls, delay := follow(func() time.Duration { return tt.mean + time.Duration(random.NormFloat64()*float64(tt.jitter)) }, every)
			if polls > tt.polls || delay > tt.delay {
				t.Errorf("%s, awaited every %d ledgers: %.1f polls, %v late", tt.name, every, polls, delay)
			}
		}
	}
}

func TestSlowSpellDoesNotHideTheClosesAfterIt(t *testing.T) {
	now := time.Unix(0, 0)
	f := newForecast(stellarrpc.TargetInterval, now)
	for ledger := range uint32(forecastWindow) {
		now = now.Add(time.Minute)
		f = f.with(observation{ledger: ledger, after: now.Add(-time.Second), by: now})
	}
	if pause := f.pause(now, true); pause > 2*stellarrpc.TargetInterval {
		t.Errorf("the next poll is in %v", pause)
	}
}
