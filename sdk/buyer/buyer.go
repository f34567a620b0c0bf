// Package buyer pays for x402 resources on Stellar. A [Buyer] is an [http.RoundTripper], so any
// HTTP client can pay. [Buyer.Pay] also calls MCP tools, and proves each payment on the chain.
//
// It trusts neither the seller nor the RPC with what it signs. An offer is
// taken only in a configured asset and within a limit, the authorization is
// built here and covers one payment, and "paid" is said only of a transfer
// found on chain, or of a voucher that the seller can redeem there. It pays under the
// schemes exact and upto, and under batch-settlement where a payment channel is open.
package buyer

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"slices"
	"strings"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// A Chain is a network on which the buyer is willing to pay.
type Chain struct {
	Network stellar.Network
	RPC     *stellarrpc.Client
	Assets  []stellar.Asset
}

// A Buyer pays from one account. It is safe for concurrent use.
type Buyer struct {
	// Signer may be nil for a buyer that only reads offers and confirms earlier payments.
	Signer Signer
	Chains []Chain
	// Max is the most that one payment may cost, in its asset's units, such as "0.1". It may be empty only if there is a Budget.
	Max string
	// Budget, if set, has the last word on each payment.
	Budget Budget
	// Listed, unless it is nil, holds payments to a listing: to the payee of one of these options, for at most its amount.
	Listed []x402.Requirements
	// Channels, if set, lets the buyer open payment channels and pay through them.
	Channels *Channels
	// HTTP reaches sellers. The default waits three minutes. Its redirect policy is ignored: none is followed.
	HTTP *http.Client
}

// Reasons why an offer is refused, for callers that can name the setting to change.
var (
	ErrNetwork = errors.New("the network is not enabled")
	ErrAsset   = errors.New("the asset is not configured")
	ErrPrice   = errors.New("the price is above the limit")
	ErrBudget  = errors.New("the payment is not allowed") // wrapped together with the Budget's own error
)

// Reasons why an offer differs from the listing that the buyer is held to.
var (
	ErrUnlisted    = errors.New("the seller asks for a payment that the listing does not show")
	ErrListedPrice = errors.New("the price is above the listing's")
)

// Reasons why an acceptable offer cannot be paid.
var (
	ErrNoKey = errors.New("there is no key")
	ErrChain = errors.New("the latest ledger cannot be read")
	// ErrTransfer means that the transfer fails in a simulation, as it does for want of funds.
	ErrTransfer = errors.New("cannot pay")
	// ErrContract means that the seller names a contract whose code this buyer does not know.
	ErrContract = errors.New("the seller's contract is not a known one")
)

// An Offer is a payment option that the buyer accepts.
type Offer struct {
	Requirements x402.Requirements
	// Price is the amount as people read it, such as "0.01 USDC" or "up to 0.05 USDC".
	Price string

	spend Spend // with no payer yet
}

// Channel returns the payment channel that the offer is paid through, or nil.
func (o Offer) Channel() *channel.Channel { return o.spend.Channel }

// Choose returns the first acceptable option for a request, or one through an open payment channel that costs no more.
// If there is none, the error is about the one that came closest. Only a channel needs a key.
func (b *Buyer) Choose(request Request, accepts []x402.Requirements) (Offer, error) {
	voucher, voucherErr := b.first(request, accepts, func(scheme string) bool { return scheme == x402.SchemeBatch }, errNoVoucherOption)
	if request.opening != "" {
		return voucher, voucherErr
	}
	single, err := b.chooseSingle(request, accepts)
	dearer := err == nil && voucherErr == nil && voucher.spend.Transfer.Asset == single.spend.Transfer.Asset && voucher.spend.Amount.Cmp(single.spend.Amount) > 0
	if voucherErr == nil && !dearer || errors.Is(err, errNoSingleOption) && !errors.Is(voucherErr, errNoVoucherOption) {
		return voucher, voucherErr
	}
	return single, err
}

var (
	errNoVoucherOption = errors.New("the seller offers no payment channel on Stellar")
	errNoSingleOption  = fmt.Errorf("the seller offers no %s payment on Stellar", strings.Join(slices.Sorted(maps.Keys(schemes)), " or "))
)

// chooseSingle is Choose among the options that are each settled on chain.
func (b *Buyer) chooseSingle(request Request, accepts []x402.Requirements) (Offer, error) {
	return b.first(request, accepts, func(scheme string) bool { return schemes[scheme] != nil }, errNoSingleOption)
}

// first returns the first acceptable option in a wanted scheme. The refusal is for a seller that has none in those schemes.
func (b *Buyer) first(request Request, accepts []x402.Requirements, wanted func(scheme string) bool, refusal error) (Offer, error) {
	closeness := func(err error) int {
		return slices.IndexFunc([]error{ErrUnlisted, ErrNetwork, ErrAsset, ErrListedPrice, ErrPrice, ErrBudget}, func(kind error) bool { return errors.Is(err, kind) })
	}
	for _, option := range accepts {
		network, err := stellar.ParseNetwork(option.Network)
		if err != nil || !wanted(option.Scheme) {
			continue
		}
		offer, err := b.consider(request, network, option)
		if err == nil {
			return offer, nil
		}
		if closeness(err) >= closeness(refusal) {
			refusal = err
		}
	}
	return Offer{}, refusal
}

func (b *Buyer) consider(request Request, network stellar.Network, option x402.Requirements) (Offer, error) {
	listedAmount, err := b.listedAmount(option)
	if err != nil {
		return Offer{}, err
	}
	chain, err := b.chain(network.ID)
	if err != nil {
		return Offer{}, err
	}
	asset, ok := stellar.FindAsset(chain.Assets, option.Asset)
	if !ok {
		return Offer{}, fmt.Errorf("%w: the seller asks for %.60q on %s", ErrAsset, option.Asset, network)
	}
	amount, err := stellar.ParseAmount(option.Amount)
	if err != nil {
		return Offer{}, fmt.Errorf("the seller's amount is %w", err)
	}
	if listedAmount != nil && amount.Cmp(listedAmount) > 0 {
		return Offer{}, fmt.Errorf("%w: it is %s, and was listed at %s", ErrListedPrice, asset.Format(amount), asset.Format(listedAmount))
	}
	if err := b.checkPrice(asset, amount); err != nil {
		return Offer{}, err
	}
	payTo, err := stellar.ParseAddress(option.PayTo)
	if err != nil {
		return Offer{}, fmt.Errorf("the seller's payTo is %w", err)
	}
	if !option.FeesSponsored() {
		return Offer{}, errors.New("the seller does not promise that fees are sponsored")
	}
	if option.MaxTimeoutSeconds <= 0 {
		return Offer{}, errors.New("the seller's maxTimeoutSeconds is not positive")
	}
	spend := Spend{Request: request, Chain: chain, Asset: asset}
	spend.Transfer = stellar.Transfer{Asset: stellar.MustAddress(asset.Contract), To: payTo, Amount: amount}
	if option.Scheme == x402.SchemeBatch {
		err = b.considerChannel(option, &spend)
	} else {
		err = schemes[option.Scheme].consider(option, &spend)
	}
	if err == nil {
		err = b.checkBudget(spend)
	}
	if err != nil {
		return Offer{}, err
	}
	return Offer{Requirements: option, Price: spend.Price(), spend: spend}, nil
}

// listedAmount returns the most that the listing asks in the option's asset for its payee, or nil without a listing.
// A payee is compared whole, since a muxed address's id can decide whom an exchange credits.
func (b *Buyer) listedAmount(option x402.Requirements) (most *big.Int, err error) {
	for _, listed := range b.Listed {
		same := listed.Scheme == option.Scheme && listed.Network == option.Network && listed.Asset == option.Asset && listed.PayTo == option.PayTo
		if amount, err := stellar.ParseAmount(listed.Amount); same && err == nil && (most == nil || amount.Cmp(most) > 0) {
			most = amount
		}
	}
	if most == nil && b.Listed != nil {
		return nil, fmt.Errorf("%w: to the payee %.70q, in %.60q on %s", ErrUnlisted, option.PayTo, option.Asset, option.Network)
	}
	return most, nil
}

func (b *Buyer) checkPrice(asset stellar.Asset, amount *big.Int) error {
	limit := asset.Max
	if b.Max != "" || b.Budget == nil {
		most, err := stellar.ParseUnits(b.Max, asset.Decimals)
		if err != nil {
			return fmt.Errorf("the limit on the price is not valid: %w", err)
		}
		if limit == nil || most.Cmp(limit) < 0 {
			limit = most
		}
	}
	if limit != nil && amount.Cmp(limit) > 0 {
		return fmt.Errorf("%w: it is %s, and the limit %s", ErrPrice, asset.Format(amount), asset.Format(limit))
	}
	return nil
}

func (b *Buyer) chain(network string) (Chain, error) {
	for _, chain := range b.Chains {
		if chain.Network.ID == network {
			return chain, nil
		}
	}
	return Chain{}, fmt.Errorf("%w: the payment is on %s", ErrNetwork, network)
}
