package harness_test

import (
	"fmt"
	"math"
	"time"

	"github.com/souk402/souk/test/harness"
)

func ExampleAtMost() {
	harness.AtMost("On the line", 300*time.Millisecond, 300*time.Millisecond)
	harness.AtMost("Just over", 0.1004, 0.1)
	harness.AtMost("Not a number", math.NaN(), 1)
	harness.AtLeast("Against nothing", harness.Ratio(1, 0), 10)
	harness.AtLeast("Too few", 199, 200)
	// Output:
	// Target: On the line | 300 ms | at most 300 ms | met
	//
	// Target: Just over | 0.100 | at most 0.100 | **missed**
	//
	// Target: Not a number | NaN | at most 1.00 | **missed**
	//
	// Target: Against nothing | +Inf | at least 10.0 | **missed**
	//
	// Target: Too few | 199 | at least 200 | **missed**
}

func ExampleTimes_Percentile() {
	times := harness.Times{4, 1, 3, 2}
	fmt.Println(times.Percentile(0), times.Median(), times.Percentile(51), times.Percentile(100))
	// Output: 1ns 2ns 3ns 4ns
}
