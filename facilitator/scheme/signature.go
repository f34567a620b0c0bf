package scheme

import (
	"bytes"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// maxSigners is the Soroban host's limit on the signatures of one account.
const maxSigners = 20

// CheckSignature refuses an account's signature that no signer could have made,
// which spares the RPC a forgery. Whether the keys are the account's signers,
// and what a contract accepts, only a simulation can tell.
func (p *Payment) CheckSignature() error {
	if !p.From.IsAccount() {
		return nil
	}
	payload, err := p.Network.SignaturePayload(p.Entry)
	if err != nil {
		return err
	}
	signatures, _ := stellar.AddressCredentials(p.Entry).Signature.GetVec()
	if signatures == nil || len(*signatures) == 0 || len(*signatures) > maxSigners {
		return Refuse(x402.CodeInvalidSignature, "An account's signature must be a vector of 1 to %d {public_key, signature} maps.", maxSigners)
	}
	var previous []byte
	for _, item := range *signatures {
		key, signature := bytesField(item, "public_key"), bytesField(item, "signature")
		if !stellar.VerifySignature(key, payload[:], signature) {
			return Refuse(x402.CodeInvalidSignature, "The payer's signature is not valid for this transfer, nonce and expiration on %s.", p.Network)
		}
		if bytes.Compare(previous, key) >= 0 {
			return Refuse(x402.CodeInvalidSignature, "The payer's signatures must be in rising order of their keys.")
		}
		previous = key
	}
	return nil
}

func bytesField(value xdr.ScVal, name string) []byte {
	field, _ := stellar.Field(value, name)
	data, _ := field.GetBytes()
	return data
}
