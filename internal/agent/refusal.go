package agent

import (
	"errors"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/buyer"
)

// A refusal tells the model which limit a payment met, and what can be done. It holds no text of a seller's.
type refusal struct {
	Limit  string `json:"limit"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy"`
}

var errTermsChanged = errors.New("the listing's terms have changed")

// refusalFor returns nil for an error that is not one of the buyer's refusals.
func refusalFor(err error) *refusal {
	if limit, ok := errors.AsType[*wallet.LimitError](err); ok {
		remedy := "No tool can change this. The wallet's owner can run `" + limit.Remedy + "`."
		if limit.Limit == wallet.LimitPerDay {
			remedy += " Or wait: each payment stops counting a day after it was made."
		}
		return &refusal{limit.Limit, limit.Reason, remedy}
	}
	const chooseAnother = "Choose another listing."
	for _, known := range []struct {
		err error
		refusal
	}{
		{errTermsChanged, refusal{"listing", "the listing's payee has changed, or its price has risen, since it was shown", "Call describe to see the new terms, and call again only if they suit."}},
		{buyer.ErrUnlisted, refusal{"listing", "the seller asks for a payment that its listing does not show", chooseAnother}},
		{buyer.ErrListedPrice, refusal{"listing", "the seller asks for more than its listed price", chooseAnother}},
		{buyer.ErrContract, refusal{"listing", "the seller names a contract whose code the wallet does not know", chooseAnother}},
		{buyer.ErrNoChannel, refusal{"channel", "the seller takes payment only through a payment channel, and the wallet has none open to it", "The wallet's owner can run `souk wallet channel open` with the listing's id."}},
		{outbound.ErrNotPublic, refusal{"address", "the listing's address is a private one", chooseAnother}},
		{buyer.ErrNetwork, refusal{wallet.LimitPubnet, "the payment is on pubnet, for which this server has no RPC", "The wallet's owner can set PUBNET_RPC_URL, and run `souk wallet limit --pubnet`."}},
		{buyer.ErrAsset, refusal{"asset", "the wallet does not pay in this asset", "The wallet's owner can add it to TESTNET_ASSETS or PUBNET_ASSETS."}},
		{buyer.ErrPrice, refusal{"asset", "the price is above the most that is set for this asset", "The wallet's owner can change that in TESTNET_ASSETS or PUBNET_ASSETS."}},
		{buyer.ErrTransfer, refusal{"funds", "the transfer would fail: the balance is too low, or one side cannot hold the asset", "Call wallet to see the balance. Its owner can run `souk wallet fund`."}},
	} {
		if errors.Is(err, known.err) {
			return &known.refusal
		}
	}
	return nil
}
