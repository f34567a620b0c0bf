package app

import (
	"errors"
	"fmt"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/x402"
)

// TermsCheck returns a function that says why no payment of an option would settle, or nil if one would.
// It joins origin checks to the facilitator's rules, which origincheck may not import.
func TermsCheck(networks map[string]facilitator.NetworkConfig) func(x402.Requirements) *bazaar.Problem {
	return func(option x402.Requirements) *bazaar.Problem {
		policy := networks[option.Network].Policy
		refusal, refused := errors.AsType[*scheme.Refusal](policy.CheckTerms(option))
		if !refused {
			return nil
		}
		price := timeline.KnownPrice(option.Asset, option.Amount)
		reason := fmt.Sprintf("A payment of the %s option for %s on %s would be refused.", option.Scheme, price, option.Network)
		return &bazaar.Problem{Code: bazaar.Code(refusal.Code), Reason: reason, Fix: refusal.Reason}
	}
}
