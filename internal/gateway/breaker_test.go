package gateway

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAFailingAPIIsTriedWithOneBuyerAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b breaker
		admit := func() error { _, err := b.admit(); return err }
		for range failureThreshold {
			if admit() != nil {
				t.Fatal("sales stopped before the threshold")
			}
			b.fail()
		}
		for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 300, 300} {
			time.Sleep(seconds*time.Second - time.Nanosecond)
			early := b.check()
			time.Sleep(time.Nanosecond)
			if trial, next := admit(), admit(); early == nil || trial != nil || next == nil {
				t.Fatalf("around %d s: got %v, %v and %v", seconds, early, trial, next)
			}
			b.fail()
		}
		b.reset()
		if first, second := admit(), admit(); first != nil || second != nil {
			t.Error("a job that worked did not resume sales")
		}
	})
}
