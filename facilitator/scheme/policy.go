package scheme

import (
	"math/big"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A Policy is what an operator accepts on one network.
type Policy struct {
	Network stellar.Network
	Schemes []Scheme
	Assets  []stellar.Asset
	// Contracts has each metered scheme's contract by name, and Settlers the accounts that may settle through them. The engine
	// sets both. With no Settlers, a payment may name any of either.
	Contracts map[string]stellar.Address
	Settlers  []stellar.Address

	MinTimeoutSeconds int
	// MaxLifetimeSeconds is the longest that an authorization may live, whatever the seller's timeout.
	MaxLifetimeSeconds int
	// ExpirationMargin is the fewest ledgers that an authorization must have left.
	ExpirationMargin uint32
	// ExpirationSlack is how many ledgers it may outlast maxTimeoutSeconds by,
	// since the buyer's node may be ahead of ours.
	ExpirationSlack uint32
}

// WithoutLimits returns a policy that accepts any amount of an asset, with any timeout, contract and settling account.
func (policy Policy) WithoutLimits(asset string) *Policy {
	policy.Assets, policy.MinTimeoutSeconds, policy.Settlers = nil, 1, nil
	if address, _ := stellar.ParseAddress(asset); address.IsContract() {
		policy.Assets = []stellar.Asset{{Contract: asset}}
	}
	return &policy
}

// SchemeNamed returns a scheme that the policy serves, or a refusal.
func (policy *Policy) SchemeNamed(name string) (Scheme, error) {
	var served []string
	for _, s := range policy.Schemes {
		if s.Name() == name {
			return s, nil
		}
		served = append(served, s.Name())
	}
	return nil, Refuse(x402.CodeUnsupportedScheme, "Only the %s scheme is supported.", strings.Join(served, " or "))
}

// IsDeferred reports whether the policy serves a [Deferred] scheme by this name.
func (policy *Policy) IsDeferred(name string) bool {
	s, _ := policy.SchemeNamed(name)
	_, ok := s.(Deferred)
	return ok
}

// Check applies every rule that needs nothing but the request. isOurs recognises the
// facilitator's own accounts. Even after an error the payment holds what had been read.
func (policy *Policy) Check(request *x402.Request, isOurs func(stellar.Address) bool) (p *Payment, err error) {
	p = &Payment{Request: request, Network: policy.Network}
	required, accepted := &request.Requirements, &request.Payload.Accepted
	if p.Scheme, err = policy.SchemeNamed(required.Scheme); err != nil {
		return p, err
	}
	switch {
	case request.Payload.Version != x402.Version:
		return p, Refuse(x402.CodeInvalidVersion, "Only x402 version %d is supported.", x402.Version)
	case accepted.Scheme != required.Scheme:
		return p, Refuse(x402.CodeUnsupportedScheme, "The payment is not in the %s scheme, which is required.", p.Scheme.Name())
	case accepted.Network != required.Network:
		return p, Refuse(x402.CodeNetworkMismatch, "The payment is not for %s, the network required.", policy.Network)
	}
	terms := *required
	if p.IsMetered() || p.IsDeferred() {
		terms.Amount = accepted.Amount // The seller's is the charge.
	}
	if err := policy.readTerms(&terms, &p.Transfer); err != nil {
		return p, err
	}
	if accepted.Asset != terms.Asset || accepted.PayTo != terms.PayTo || accepted.Amount != terms.Amount {
		return p, Refuse(x402.CodeAcceptedMismatch, "The asset, payTo and amount that the buyer accepted are not those required.")
	}
	if p.AuthorizedAmount = p.Amount; p.IsMetered() {
		if err := policy.readMeteredTerms(p); err != nil {
			return p, err
		}
	}
	return p, p.Scheme.CheckRequest(p, isOurs)
}

// CheckTerms returns the refusal that a stock buyer's payment would meet because of
// a seller's terms on this network. A stock buyer signs for the whole timeout.
func (policy *Policy) CheckTerms(required x402.Requirements) error {
	s, err := policy.SchemeNamed(required.Scheme)
	if err != nil {
		return err
	}
	if err := policy.readTerms(&required, new(stellar.Transfer)); err != nil {
		return err
	}
	if _, metered := s.(Metered); metered {
		if _, err := readContractExtra(required.Extra); err != nil {
			return err
		}
	}
	if deferred, ok := s.(Deferred); ok {
		if err := deferred.CheckTerms(required); err != nil {
			return err
		}
	}
	if required.MaxTimeoutSeconds > policy.MaxLifetimeSeconds {
		return Refuse(x402.CodeExpirationTooFar, "Stock buyers cannot pay: they sign for all of maxTimeoutSeconds, and an authorization may live %d s at most. Lower it.",
			policy.MaxLifetimeSeconds)
	}
	return nil
}

// readTerms checks a seller's terms, and fills in the transfer's asset, recipient and amount as each passes.
func (policy *Policy) readTerms(required *x402.Requirements, transfer *stellar.Transfer) (err error) {
	asset, accepted := stellar.FindAsset(policy.Assets, required.Asset)
	if !accepted {
		return Refuse(x402.CodeAssetNotAccepted, "The asset must be the contract of %s.", policy.assetList())
	}
	transfer.Asset = stellar.MustAddress(required.Asset)
	if transfer.To, err = stellar.ParseAddress(required.PayTo); err != nil {
		return Refuse(x402.CodeInvalidPayTo, "payTo is %v.", err)
	}
	if transfer.Amount, err = checkAmount(asset, required.Amount); err != nil {
		return err
	}
	if required.MaxTimeoutSeconds < policy.MinTimeoutSeconds {
		return Refuse(x402.CodeTimeoutOutOfRange, "maxTimeoutSeconds must be an integer of at least %d.", policy.MinTimeoutSeconds)
	}
	return checkExtra(required.Extra)
}

func (policy *Policy) assetList() string {
	names := make([]string, len(policy.Assets))
	for i, asset := range policy.Assets {
		names[i] = asset.Symbol + " (" + asset.Contract + ")"
	}
	return strings.Join(names, " or ")
}

func checkAmount(asset stellar.Asset, text string) (*big.Int, error) {
	amount, err := stellar.ParseAmount(text)
	switch {
	case err != nil && text != "" && text[0] != '0' && strings.Trim(text, "0123456789") == "":
		return nil, Refuse(x402.CodeAmountOutOfRange, "The amount must be below 2^127.")
	case err != nil:
		return nil, Refuse(x402.CodeInvalidAmount, "The amount must be a string of digits with no leading zero, in base units.")
	case asset.Min != nil && amount.Cmp(asset.Min) < 0:
		return nil, Refuse(x402.CodeAmountOutOfRange, "The amount must be at least %s (%s).", asset.Min, asset.Format(asset.Min))
	case asset.Max != nil && amount.Cmp(asset.Max) > 0:
		return nil, Refuse(x402.CodeAmountOutOfRange, "The amount must be at most %s (%s).", asset.Max, asset.Format(asset.Max))
	}
	return amount, nil
}

func checkExtra(raw jsontext.Value) error {
	var extra struct {
		Sponsored bool           `json:"areFeesSponsored"`
		Splits    jsontext.Value `json:"splits"`
	}
	if json.Unmarshal(raw, &extra, x402.Lenient) != nil || !extra.Sponsored {
		return Refuse(x402.CodeFeesNotSponsored, "extra.areFeesSponsored must be true.")
	}
	var splits []jsontext.Value
	if extra.Splits != nil && (json.Unmarshal(extra.Splits, &splits, x402.Lenient) != nil || len(splits) > 0) {
		return Refuse(x402.CodeInvalidRequirements, "extra.splits is not supported: a payment on Stellar has one recipient.")
	}
	return nil
}

// ownMargin is the most margin that a payout needs. We sign those ourselves, for a short life, so a higher one would refuse them all.
const ownMargin = 2

// CheckTimeLeft refuses an authorization that would expire before it could land.
func (policy *Policy) CheckTimeLeft(p *Payment, latest uint32) error {
	margin := policy.ExpirationMargin
	if p.From == p.Settler {
		margin = min(margin, ownMargin)
	}
	switch {
	case p.Expiration < latest:
		return Refuse(x402.CodeExpired, "The authorization expired at ledger %d, and the network is at %d. Sign a new one.", p.Expiration, latest)
	case p.Expiration-latest < margin:
		return Refuse(x402.CodeExpirationTooSoon, "The authorization expires at ledger %d, and must last until at least %d.",
			p.Expiration, latest+margin)
	}
	return nil
}

// TimeToSettle returns a low estimate of how long CheckTimeLeft will go on passing.
func (policy *Policy) TimeToSettle(p *Payment, latest uint32, interval time.Duration) time.Duration {
	ledgers := int64(p.Expiration) - int64(latest) - int64(policy.ExpirationMargin)
	return time.Duration(max(ledgers, 0)) * shortInterval(interval)
}

// shortInterval allows for ledgers that close sooner than they have, and for buyers who estimate the interval in their own ways.
func shortInterval(interval time.Duration) time.Duration { return min(interval, 5*time.Second) * 4 / 5 }

// CheckLifetime refuses an authorization that outlasts maxTimeoutSeconds or the policy's limit.
func (policy *Policy) CheckLifetime(p *Payment, latest uint32, interval time.Duration) error {
	seconds := min(p.Request.Requirements.MaxTimeoutSeconds, policy.MaxLifetimeSeconds)
	timeout := time.Duration(seconds) * time.Second
	shortest := shortInterval(interval)
	limit := int64(latest) + int64((timeout+shortest-1)/shortest) + int64(policy.ExpirationSlack)
	if int64(p.Expiration) > limit {
		return Refuse(x402.CodeExpirationTooFar, "The authorization expires at ledger %d, and may live %d s, to ledger %d, at most.", p.Expiration, seconds, limit)
	}
	return nil
}
