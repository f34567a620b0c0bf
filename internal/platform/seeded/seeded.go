// Package seeded runs property tests from a fixed seed, so that a commit passes or fails
// alike every time. -rapid.seed=0 draws a new one, and any other number repeats that run.
package seeded

import (
	"flag"

	"pgregory.net/rapid"
)

// The command line is read later, and so overrides it.
func init() { _ = flag.Set("rapid.seed", "402") }

// Check is rapid.Check.
func Check(t rapid.TB, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}
