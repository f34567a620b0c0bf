package sharedtest

import "testing"

// A recorder notes how a test would have been stopped.
type recorder struct {
	testing.TB
	result string
}

func (r *recorder) Skipf(string, ...any)  { r.result = "skipped" }
func (r *recorder) Fatalf(string, ...any) { r.result = "failed" }

func TestAbsentDataFailsATestOnlyInCI(t *testing.T) {
	for ci, want := range map[string]string{"": "skipped", "true": "failed"} {
		t.Setenv("CI", ci)
		r := &recorder{TB: t}
		if Path(r, "no-such-file"); r.result != want {
			t.Errorf("with CI=%q the test was %q, want %q", ci, r.result, want)
		}
	}
}
