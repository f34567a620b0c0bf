package harness

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Table starts a Markdown table.
func Table(columns ...string) {
	fmt.Printf("\n| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("-|", len(columns)))
}

// Row prints a table's row. Floats get three significant digits, and durations are in milliseconds.
func Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = Text(cell)
	}
	fmt.Printf("| %s |\n", strings.Join(texts, " | "))
}

// Text is a value as Row prints it.
func Text(value any) string {
	switch value := value.(type) {
	case time.Duration:
		return Text(value.Seconds()*1000) + " ms"
	case float64:
		decimals := 0
		if size := math.Abs(value); size > 0 && size < 100 {
			decimals = 2 - int(math.Floor(math.Log10(size)))
		}
		return strconv.FormatFloat(value, 'f', decimals, 64)
	}
	return fmt.Sprint(value)
}

// A Figure is something that a target can be set for.
type Figure interface {
	int | int64 | float64 | time.Duration
}

// Ratio divides one figure by another.
func Ratio[T Figure](a, b T) float64 { return float64(a) / float64(b) }

// AtLeast reports a figure that should reach its target. A miss is no failure: test/bench/run lists it in its summary.
func AtLeast[T Figure](what string, measured, target T) {
	report(what, measured, "at least", target, measured >= target)
}

// AtMost reports a figure that should stay within its target.
func AtMost[T Figure](what string, measured, target T) {
	report(what, measured, "at most", target, measured <= target)
}

// report starts with a blank line, which ends any table above it.
func report[T Figure](what string, measured T, bound string, target T, met bool) {
	verdict := "**missed**"
	if met && !math.IsInf(float64(measured), 0) { // An infinite ratio comes of measuring nothing.
		verdict = "met"
	}
	fmt.Printf("\nTarget: %s | %s | %s %s | %s\n", what, Text(measured), bound, Text(target), verdict)
}
