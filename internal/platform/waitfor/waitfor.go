// Package waitfor lets tests wait on a condition instead of sleeping.
package waitfor

import (
	"testing"
	"time"
)

// timeout is long because only a failing test waits for all of it.
const timeout = 60 * time.Second

// True polls the condition until it holds, and fails the test if it never does.
func True(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
