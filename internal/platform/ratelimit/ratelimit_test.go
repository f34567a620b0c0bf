package ratelimit

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

var start = time.Unix(1_800_000_000, 0)

func TestAgreesWithTheStandardTokenBucket(t *testing.T) {
	random, now := rand.New(rand.NewPCG(1, 2)), start
	// Eight tokens a second and steps of an eighth of a second are exact in floating point.
	limiter, limit := New(), Rate{Burst: 16, Period: 2 * time.Second}
	standard := map[string]*rate.Limiter{"a": rate.NewLimiter(8, 16), "b": rate.NewLimiter(8, 16)}
	for i := range 10_000 {
		now = now.Add(time.Duration(random.IntN(4)) * time.Second / 8)
		key, n := string(rune('a'+random.IntN(2))), 1+random.IntN(8)
		want := max(0, time.Duration((float64(n)-standard[key].TokensAt(now))*float64(time.Second)/8))
		standard[key].AllowN(now, n)
		if got := limiter.Take(key, limit, int64(n), now); got != want {
			t.Fatalf("step %d: wait %s, want %s", i, got, want)
		}
	}
}

func TestGrantsExactlyTheBurst(t *testing.T) {
	for _, burst := range []int{1, 7, 6000, 7001} {
		limiter, granted := New(), 0
		for limiter.Take("a", PerMinute(burst), 1, start) == 0 {
			granted++
		}
		if granted != burst {
			t.Errorf("granted %d of %d", granted, burst)
		}
	}
	if New().Take("a", PerMinute(1), math.MaxInt64, start) <= 0 {
		t.Error("granted a number of tokens that overflows")
	}
	if New().Take("a", PerMinute(0), math.MaxInt64, start) != 0 {
		t.Error("a burst of 0 is limited")
	}
}

func TestChargeRunsIntoDebtAndRefundsNoMoreThanTheBurst(t *testing.T) {
	limiter, limit := New(), PerMinute(60)
	limiter.Charge("a", limit, 70, start)
	if wait := limiter.Take("a", limit, 1, start); wait != 11*time.Second {
		t.Errorf("ten tokens in debt, the wait is %s", wait)
	}
	limiter.Charge("a", limit, -1000, start)
	if limiter.Take("a", limit, 60, start) != 0 || limiter.Take("a", limit, 1, start) == 0 {
		t.Error("after a large refund, the bucket does not hold exactly its burst")
	}
}

func TestForgetsOnlyIdleKeys(t *testing.T) {
	limiter, limit := New(), PerMinute(1)
	limiter.Take("busy", limit, 1, start)
	for i := range 2 * MaxKeys {
		limiter.Take(strconv.Itoa(i), limit, 1, start)
		if limiter.Take("busy", limit, 1, start) == 0 {
			t.Fatalf("a key that keeps trying was forgotten after %d others", i)
		}
	}
	if got := limiter.fullAt.Len(); got != MaxKeys {
		t.Errorf("holds %d keys", got)
	}
}
