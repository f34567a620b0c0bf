package cli

import (
	"errors"
	"fmt"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// policies joins a dry run to the facilitator's rules, which origincheck may not import.
// They come from the settings, since a replica without the facilitator role answers dry runs too.
type policies map[string]facilitator.NetworkConfig

// add sets a network's default policy, for the assets that it accepts.
func (p policies) add(network stellar.Network, assets []stellar.Asset) {
	config := facilitator.Defaults(network)
	if config.Assets = assets; network == stellar.Pubnet {
		config.Assets = facilitator.WithMinimums(assets)
	}
	p[network.ID] = config
}

func (s paymentSettings) policies(chains []chain) policies {
	p := policies{}
	for _, c := range chains {
		p.add(c.Network, c.assets)
		own, config := s.Testnet, p[c.ID]
		if c.Network == stellar.Pubnet {
			own = s.Pubnet
		}
		own.fill(&config)
		p[c.ID] = config
	}
	return p
}

// checkTerms returns why no payment of an option would settle, or nil.
func (p policies) checkTerms(option x402.Requirements) *bazaar.Problem {
	policy := p[option.Network].Policy
	refusal, refused := errors.AsType[*rules.Refusal](policy.CheckTerms(option))
	if !refused {
		return nil
	}
	price := timeline.KnownPrice(option.Asset, option.Amount)
	reason := fmt.Sprintf("A payment of the %s option for %s on %s would be refused.", option.Scheme, price, option.Network)
	return &bazaar.Problem{Code: bazaar.Code(refusal.Code), Reason: reason, Fix: refusal.Reason}
}
