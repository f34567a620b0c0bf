package scheme

import (
	"crypto/sha256"
	"strings"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// SetPayer records who pays, and refuses an account of the facilitator's, which answers then do not name.
func (p *Payment) SetPayer(payer stellar.Address, isOurs func(stellar.Address) bool) error {
	if p.From = payer; isOurs(payer) {
		return Refuse(x402.CodeFacilitatorIsPayer, "The payer may not be an account of the facilitator's.")
	}
	p.Payer = payer.String()
	return nil
}

// SetDigest identifies the request by its terms and by what the buyer signed, as it was sent.
func (p *Payment) SetDigest(signed string) {
	terms := &p.Request.Payload.Accepted
	digest := sha256.Sum256([]byte(strings.Join([]string{terms.Scheme, terms.Asset, terms.PayTo, terms.Amount, signed}, "\n")))
	p.Digest = digest[:]
}

// CheckSignedTransfer refuses a transfer that the buyer signed, for its whole ceiling, on other terms than the payment's.
func (p *Payment) CheckSignedTransfer(made stellar.Transfer) error {
	required := p.Transfer
	required.Amount = p.AuthorizedAmount
	switch {
	case made.Asset != required.Asset:
		return Refuse(x402.CodeWrongAsset, "The call is to %s, not to the required asset %s.", made.Asset, required.Asset)
	case made.To != required.To:
		return Refuse(x402.CodeWrongRecipient, "The transfer is to %s, not to payTo, %s.", made.To, required.To)
	case made.To.Base() == made.From:
		return Refuse(x402.CodeSelfPayment, "The payer and the recipient are the same account.")
	case made.Amount.Cmp(required.Amount) != 0:
		return Refuse(x402.CodeWrongAmount, "The transfer is of %s, not of the required %s.", made.Amount, required.Amount)
	}
	return nil
}
