package upto

import (
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Extra is what a facilitator says in /supported, and a seller copies into its terms.
type Extra struct {
	FeesSponsored bool            `json:"areFeesSponsored"`
	Contract      stellar.Address `json:"settlementContract"`
	Facilitator   stellar.Address `json:"facilitator"`
}

// ParseExtra reads the extra of a seller's terms.
func ParseExtra(raw jsontext.Value) (Extra, error) {
	var extra Extra
	if json.Unmarshal(raw, &extra, x402.Lenient) != nil || !extra.Contract.IsContract() || !extra.Facilitator.IsAccount() {
		return Extra{}, errors.New("extra needs a C address as settlementContract and a G address as facilitator, which the facilitator gives in /supported")
	}
	return extra, nil
}

// JSON returns the extra as it is sent.
func (e Extra) JSON() jsontext.Value {
	encoded, _ := json.Marshal(e) // It always encodes.
	return encoded
}

type payload struct {
	Authorization string `json:"authorization"`
}

// Payload returns the payload of a payment.
func Payload(signed xdr.SorobanAuthorizationEntry) (jsontext.Value, error) {
	encoded, err := xdr.MarshalBase64(signed)
	if err != nil {
		return nil, fmt.Errorf("encode the authorization: %w", err)
	}
	return json.Marshal(payload{encoded})
}

// Parse reads an untrusted payload, in bounded time and memory. Its errors complete the sentence "The authorization
// is …". It checks no signature, and leaves it to the caller which credentials and terms to accept.
func Parse(raw jsontext.Value) (Terms, stellar.AuthEntry, error) {
	var p payload
	_ = json.Unmarshal(raw, &p, x402.Lenient) // Any other form has no authorization.
	entry, err := stellar.ParseAuthEntry(p.Authorization)
	if err != nil {
		return Terms{}, stellar.AuthEntry{}, err
	}
	terms, err := TermsOf(entry)
	return terms, entry, err
}
