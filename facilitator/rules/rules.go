// Package rules decides whether an exact payment on Stellar is good.
//
// Every function is pure. Check reads the request alone, the expiry rules take
// the latest ledger, and the rest judge what the network said of the transfer.
// The first rule that fails names the refusal.
package rules

import (
	"crypto/sha256"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A Policy is what an operator accepts on one network.
type Policy struct {
	Network stellar.Network
	Assets  []stellar.Asset

	MinTimeoutSeconds int
	// MaxLifetimeSeconds is the longest that an authorization may live, whatever the seller's timeout.
	MaxLifetimeSeconds int
	// ExpirationMargin is the fewest ledgers that an authorization must have left.
	ExpirationMargin uint32
	// ExpirationSlack is how many ledgers it may outlast maxTimeoutSeconds by,
	// since the buyer's node may be ahead of ours.
	ExpirationSlack uint32
}

// A Payment is a request as far as Check has read it.
type Payment struct {
	landing.Authorization
	Payer string // known once the call has been read
	Token string // the asset's contract, once it is known to be accepted

	request *x402.Request
	invoke  *xdr.InvokeHostFunctionOp
	entry   xdr.SorobanAuthorizationEntry // the payer's
}

// Check applies every rule that needs nothing but the request. ours recognises
// the facilitator's own accounts. The payment is never nil.
func (policy *Policy) Check(request *x402.Request, ours func(stellar.Address) bool) (*Payment, error) {
	p := &Payment{request: request}
	required, err := policy.checkRequest(p)
	if err != nil {
		return p, err
	}
	return p, p.checkEnvelope(required, ours)
}

// checkRequest returns the transfer that the seller asks for, from any payer.
func (policy *Policy) checkRequest(p *Payment) (stellar.Transfer, error) {
	var none stellar.Transfer
	required, accepted := &p.request.Requirements, &p.request.Payload.Accepted
	switch {
	case p.request.Payload.Version != x402.Version:
		return none, Refuse(CodeInvalidVersion, "Only x402 version %d is supported.", x402.Version)
	case required.Scheme != x402.SchemeExact || accepted.Scheme != x402.SchemeExact:
		return none, errScheme
	case accepted.Network != required.Network:
		return none, Refuse(CodeNetworkMismatch, "The payment is not for %s, the network required.", policy.Network)
	}
	if _, ok := policy.asset(required.Asset); ok {
		p.Token = required.Asset
	}
	transfer, err := policy.transferFor(required)
	if err == nil && (accepted.Asset != required.Asset || accepted.PayTo != required.PayTo || accepted.Amount != required.Amount) {
		return none, Refuse(CodeAcceptedMismatch, "The asset, payTo and amount that the buyer accepted are not those required.")
	}
	return transfer, err
}

var errScheme = Refuse(CodeUnsupportedScheme, "Only the exact scheme is supported.")

// CheckTerms returns the refusal that a stock buyer's payment would meet because of
// a seller's terms on this network. A stock buyer signs for the whole timeout.
func (policy *Policy) CheckTerms(required x402.Requirements) error {
	if required.Scheme != x402.SchemeExact {
		return errScheme
	}
	if _, err := policy.transferFor(&required); err != nil {
		return err
	}
	if required.MaxTimeoutSeconds > policy.MaxLifetimeSeconds {
		return Refuse(CodeExpirationTooFar, "Stock buyers cannot pay: they sign for all of maxTimeoutSeconds, and an authorization may live %d s at most. Lower it.",
			policy.MaxLifetimeSeconds)
	}
	return nil
}

// transferFor applies the rules on a seller's terms.
func (policy *Policy) transferFor(required *x402.Requirements) (stellar.Transfer, error) {
	var none stellar.Transfer
	asset, ok := policy.asset(required.Asset)
	if !ok {
		return none, Refuse(CodeAssetNotAccepted, "The asset must be the contract of %s.", policy.assetList())
	}
	payTo, err := stellar.ParseAddress(required.PayTo)
	if err != nil {
		return none, Refuse(CodeInvalidPayTo, "payTo is %v.", err)
	}
	amount, err := checkAmount(asset, required.Amount)
	if err != nil {
		return none, err
	}
	if required.MaxTimeoutSeconds < policy.MinTimeoutSeconds {
		return none, Refuse(CodeTimeoutOutOfRange, "maxTimeoutSeconds must be an integer of at least %d.", policy.MinTimeoutSeconds)
	}
	return stellar.Transfer{Asset: stellar.MustAddress(asset.Contract), To: payTo, Amount: amount}, checkExtra(required.Extra)
}

func (policy *Policy) asset(contract string) (stellar.Asset, bool) {
	if i := slices.IndexFunc(policy.Assets, func(a stellar.Asset) bool { return a.Contract == contract }); i >= 0 {
		return policy.Assets[i], true
	}
	return stellar.Asset{}, false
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
		return nil, Refuse(CodeAmountOutOfRange, "The amount must be below 2^127.")
	case err != nil:
		return nil, Refuse(CodeInvalidAmount, "The amount must be a string of digits with no leading zero, in base units.")
	case asset.Min != nil && amount.Cmp(asset.Min) < 0:
		return nil, Refuse(CodeAmountOutOfRange, "The amount must be at least %s (%s).", asset.Min, asset.Format(asset.Min))
	case asset.Max != nil && amount.Cmp(asset.Max) > 0:
		return nil, Refuse(CodeAmountOutOfRange, "The amount must be at most %s (%s).", asset.Max, asset.Format(asset.Max))
	}
	return amount, nil
}

// Lenient reads JSON as JavaScript does, where a repeated name or a lone
// surrogate is no error. Sellers pass on whatever a buyer wrote.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func checkExtra(raw jsontext.Value) error {
	var extra struct {
		Sponsored bool           `json:"areFeesSponsored"`
		Splits    jsontext.Value `json:"splits"`
	}
	if json.Unmarshal(raw, &extra, Lenient) != nil || !extra.Sponsored {
		return Refuse(CodeFeesNotSponsored, "extra.areFeesSponsored must be true.")
	}
	var splits []jsontext.Value
	if extra.Splits != nil && (json.Unmarshal(extra.Splits, &splits, Lenient) != nil || len(splits) > 0) {
		return Refuse(CodeInvalidRequirements, "extra.splits is not supported: a payment on Stellar has one recipient.")
	}
	return nil
}

// Digest identifies the envelope as sent, with its terms.
func (p *Payment) Digest() []byte {
	required := p.request.Requirements
	digest := sha256.Sum256([]byte(strings.Join(
		[]string{required.Scheme, required.Asset, required.PayTo, required.Amount, p.request.Payload.Payload.Transaction}, "\n")))
	return digest[:]
}

// Sale returns the payment as the rest of Souk sees it before it has settled.
func (p *Payment) Sale() x402.Sale {
	payload := &p.request.Payload
	return x402.Sale{
		Payer: p.Payer, Requirements: p.request.Requirements,
		Version: payload.Version, Resource: payload.Resource, Extensions: payload.Extensions,
	}
}

// Envelope returns the buyer's call and authorizations, and nothing else of
// what the buyer wrote: source, fee, memo and footprint are ours to choose.
func (p *Payment) Envelope() xdr.TransactionEnvelope {
	return stellar.CallEnvelope(*p.invoke.HostFunction.InvokeContract, p.invoke.Auth...)
}

// CheckTimeLeft refuses an authorization that would lapse before it could land.
func (policy *Policy) CheckTimeLeft(p *Payment, latest uint32) error {
	switch {
	case p.Expiration < latest:
		return Refuse(CodeExpired, "The authorization expired at ledger %d, and the network is at %d. Sign a new one.", p.Expiration, latest)
	case p.Expiration-latest < policy.ExpirationMargin:
		return Refuse(CodeExpirationTooSoon, "The authorization expires at ledger %d, and must last until at least %d.",
			p.Expiration, latest+policy.ExpirationMargin)
	}
	return nil
}

// CheckLifetime refuses an authorization that outlasts maxTimeoutSeconds or the policy's
// limit. Buyers estimate the ledger interval in their own ways, so it assumes a short one.
func (policy *Policy) CheckLifetime(p *Payment, latest uint32, interval time.Duration) error {
	seconds := min(p.request.Requirements.MaxTimeoutSeconds, policy.MaxLifetimeSeconds)
	timeout := time.Duration(seconds) * time.Second
	shortest := min(interval, 5*time.Second) * 4 / 5
	limit := int64(latest) + int64((timeout+shortest-1)/shortest) + int64(policy.ExpirationSlack)
	if int64(p.Expiration) > limit {
		return Refuse(CodeExpirationTooFar, "The authorization expires at ledger %d, and may live %d s, to ledger %d, at most.", p.Expiration, seconds, limit)
	}
	return nil
}
