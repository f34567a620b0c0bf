package sandboxtest

import (
	"cmp"
	"math/big"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// Upto signs a testnet payment whose Amount is its ceiling, and returns the body of /verify. The extra
// is that of a facilitator's /supported. It needs no sandbox, so Token and Expiry have no defaults.
func Upto(t testing.TB, p Payment, extra jsontext.Value) x402.Request {
	t.Helper()
	named, err := upto.ParseExtra(extra)
	if err != nil {
		t.Fatal(err)
	}
	kind := stellar.CredentialsV1
	if p.V2 {
		kind = stellar.CredentialsV2
	}
	entry := upto.Terms{
		Contract: named.Contract, Facilitator: named.Facilitator, Ceiling: big.NewInt(p.Amount), Deadline: p.Expiry,
		Asset: stellar.MustAddress(p.Token), From: stellar.MustAddress(cmp.Or(p.From, p.Payer.Address())), To: stellar.MustAddress(p.To),
	}.Authorization(kind, cmp.Or(p.Nonce, rand.Int64()))
	signErr := stellar.Testnet.Sign(&entry, append(p.Cosigners, p.Payer)...)
	payload, err := upto.Payload(entry)
	if err := cmp.Or(signErr, err); err != nil {
		t.Fatal(err)
	}
	terms := x402.Requirements{
		Scheme: x402.SchemeUpto, Network: stellar.Testnet.ID, Asset: p.Token, PayTo: p.To,
		Amount: strconv.FormatInt(p.Amount, 10), MaxTimeoutSeconds: 300, Extra: extra,
	}
	return x402.Request{Version: x402.Version, Requirements: terms, Payload: x402.Payload{Version: x402.Version, Accepted: terms, Payload: payload}}
}

// Charging returns the body of /settle for an upto payment.
func Charging(request x402.Request, amount int64) x402.Request {
	request.Requirements.Amount = strconv.FormatInt(amount, 10)
	return request
}
