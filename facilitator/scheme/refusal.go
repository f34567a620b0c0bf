package scheme

import "fmt"

// A Refusal says why a payment is not accepted. Any other error is our fault or
// the RPC's, and is never shown to a caller.
type Refusal struct {
	Code   string
	Reason string // says what to fix, and quotes nothing that the caller wrote
}

func (r *Refusal) Error() string { return r.Code + ": " + r.Reason }

// Final keeps a refusal from being retried.
func (*Refusal) Final() {}

// Refuse returns a refusal with a formatted reason.
func Refuse(code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Reason: fmt.Sprintf(format, args...)}
}
