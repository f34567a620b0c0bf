package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/gateway/manifestfacts"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/webhooks"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/stellarfacts"
)

// Catalog holds the settings of cataloging and origin checks.
type Catalog struct {
	ListingsPerOwner  uint32 `name:"bazaar-max-new-listings-per-owner-per-hour" env:"BAZAAR_MAX_NEW_LISTINGS_PER_OWNER_PER_HOUR" default:"20" help:"New listings an hour for one payTo on one host."`
	ListingsPerPayer  uint32 `name:"bazaar-max-new-listings-per-payer-per-hour" env:"BAZAAR_MAX_NEW_LISTINGS_PER_PAYER_PER_HOUR" default:"10" help:"New listings an hour that one payer's payments can make."`
	ListingsPerDomain uint32 `name:"bazaar-max-new-listings-per-domain-per-hour" env:"BAZAAR_MAX_NEW_LISTINGS_PER_DOMAIN_PER_HOUR" default:"500" help:"New listings an hour for one payTo on a domain that has verified it, whoever pays. 0 gives it no more than others."`
	ListingsPerHour   uint32 `name:"bazaar-max-new-listings-per-hour" env:"BAZAAR_MAX_NEW_LISTINGS_PER_HOUR" default:"1000" help:"New listings an hour on each network. Half is kept for callers who have made few."`
	ChecksPerHost     uint32 `name:"origin-checks-per-host-per-minute" env:"ORIGIN_CHECKS_PER_HOST_PER_MINUTE" default:"30" help:"Origin checks a minute that one host gets from each replica."`
	CheckIntervalMS   uint32 `name:"origin-check-interval-ms" env:"ORIGIN_CHECK_INTERVAL_MS" default:"5000" help:"How often retries and routine checks that have come due are looked for. A new listing's check starts at once."`
	AllowLoopback     bool   `name:"discovery-allow-loopback" env:"DISCOVERY_ALLOW_LOOPBACK" help:"List and check resources, and call webhooks, on loopback, for development. Never with pubnet."`
}

func (c Catalog) checkCatalog(networks []stellar.Network) error {
	if c.AllowLoopback && slices.Contains(networks, stellar.Pubnet) {
		return setting.Errorf("DISCOVERY_ALLOW_LOOPBACK", "it cannot be set while NETWORKS has pubnet")
	}
	for name, value := range map[string]uint32{
		"BAZAAR_MAX_NEW_LISTINGS_PER_OWNER_PER_HOUR": c.ListingsPerOwner,
		"BAZAAR_MAX_NEW_LISTINGS_PER_PAYER_PER_HOUR": c.ListingsPerPayer,
		"BAZAAR_MAX_NEW_LISTINGS_PER_HOUR":           c.ListingsPerHour,
		"ORIGIN_CHECKS_PER_HOST_PER_MINUTE":          c.ChecksPerHost,
		"ORIGIN_CHECK_INTERVAL_MS":                   c.CheckIntervalMS,
	} {
		if value == 0 {
			return setting.Errorf(name, "it must be above 0")
		}
	}
	return nil
}

func (s *Service) addCatalog(ctx context.Context) error {
	settings := s.settings.Catalog
	if !s.settings.BazaarEnabled {
		return nil
	}
	// Cataloging is part of each /settle answer, so it must not queue behind discovery's reads.
	pool, err := s.pool(ctx, "catalog")
	if err != nil {
		return err
	}
	schemas := schemacheck.New()
	s.onClose(schemas.Close)
	guard := outbound.Config{Policy: outbound.Policy{AllowLoopback: settings.AllowLoopback}, UserAgent: origincheck.UserAgent}

	config := bazaar.Config{
		Quotas: bazaar.Quotas{
			PerOwner: int(settings.ListingsPerOwner), PerPayer: int(settings.ListingsPerPayer),
			PerDomain: int(settings.ListingsPerDomain), Total: int(settings.ListingsPerHour),
		},
		SweepInterval: time.Duration(settings.CheckIntervalMS) * time.Millisecond,
		OnTransition:  webhooks.EnqueueListings,
	}
	var chains []*stellarfacts.Chain
	// These come from the settings, because a replica without the facilitator role answers dry runs too.
	terms := map[string]facilitator.NetworkConfig{}
	for _, chain := range s.chains {
		terms[chain.ID] = s.settings.Payments.Terms(chain.Network, chain.Assets, Schemes)
		config.Networks = append(config.Networks, chain.Network)
		chains = append(chains, stellarfacts.NewChain(chain.Network, chain.RPC, chain.Assets))
	}
	validator := rules.NewValidator(schemas, guard.Policy)
	s.catalog = bazaar.New(pool, s.jobs, validator, config)
	facts := stellarfacts.New(s.catalog, stellarfacts.Config{Chains: chains, Outbound: guard, Manifests: manifestfacts.Finder(guard, schemas)})
	s.checker = origincheck.New(s.catalog, validator, s.db.Pool, origincheck.Config{
		Outbound: guard, PerHostPerMinute: int(settings.ChecksPerHost),
		Terms: TermsCheck(terms), Payees: facts.Options,
	})

	s.catalog.Register(s.plan, func(ctx context.Context, id uuid.UUID) (x402.Sale, error) {
		sale, err := facilitator.LoadSale(ctx, s.db.Pool, id)
		if errors.Is(err, facilitator.ErrNotFound) {
			return batch.LoadSale(ctx, s.db.Pool, id)
		}
		return sale, err
	})
	s.checker.Register(s.plan)
	facts.Register(s.plan)
	if s.has(RoleDiscovery) {
		s.catalog.Routes(s.routes, facts.Signers)
		s.checker.Routes(s.routes)
	}
	return nil
}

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
