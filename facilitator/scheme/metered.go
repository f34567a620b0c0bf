package scheme

import (
	"math/big"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// readMeteredTerms sets a payment's contract, settling account and charge, once its ceiling is known.
func (policy *Policy) readMeteredTerms(p *Payment) error {
	required := &p.Request.Requirements
	extra, err := readContractExtra(required.Extra)
	switch contract := policy.Contracts[required.Scheme]; {
	case err != nil:
		return err
	case policy.Settlers == nil:
	case extra.Contract != contract:
		return Refuse(x402.CodeWrongContract, "extra.settlementContract must be %s, as GET /supported says.", contract)
	case !slices.Contains(policy.Settlers, extra.Facilitator):
		return Refuse(x402.CodeWrongFacilitator, "extra.facilitator must be %s, as GET /supported now says.", policy.Settlers[0])
	}
	p.Contract, p.Settler = extra.Contract, extra.Facilitator

	charge := new(big.Int)
	if required.Amount != "0" {
		// The minimum holds for the charge too: it is what keeps dust from spending the sponsor's money.
		asset, _ := stellar.FindAsset(policy.Assets, required.Asset)
		if charge, err = checkAmount(asset, required.Amount); err != nil {
			return err
		}
	}
	if charge.Cmp(p.AuthorizedAmount) > 0 {
		return Refuse(x402.CodeExceedsCeiling, "The amount is more than the %s that the buyer accepted.", p.AuthorizedAmount)
	}
	p.Amount = charge
	return nil
}

func readContractExtra(raw jsontext.Value) (upto.Extra, error) {
	extra, err := upto.ParseExtra(raw)
	if err != nil {
		return extra, Refuse(x402.CodeInvalidRequirements, "The terms' %v.", err)
	}
	return extra, nil
}
