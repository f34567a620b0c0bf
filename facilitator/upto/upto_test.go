package upto

import (
	"errors"
	"math/big"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

func account(name string) stellar.Address { return stellar.MustAddress(keypair.Root(name).Address()) }

var (
	instance, elsewhere = stellar.ContractAddress([32]byte{1}), stellar.ContractAddress([32]byte{2})
	policy              = scheme.Policy{
		Network: stellar.Testnet, Schemes: []scheme.Scheme{Scheme{}}, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()},
		Contracts: map[string]stellar.Address{x402.SchemeUpto: instance}, Settlers: []stellar.Address{account("new"), account("old")},
	}
)

// A sale is a valid payment, which a test changes at one stage.
type sale struct {
	terms   func(*upto.Terms)
	entry   func(*xdr.SorobanAuthorizationEntry)
	request func(*x402.Request)
}

func (s sale) build(t *testing.T) *x402.Request {
	terms := upto.Terms{
		Contract: instance, Facilitator: account("old"), Ceiling: big.NewInt(500), Deadline: 100,
		Asset: stellar.MustAddress(stellar.Testnet.USDC), From: account("buyer"), To: account("seller"),
	}
	required := x402.Requirements{
		Scheme: x402.SchemeUpto, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: terms.To.String(), Amount: "500", MaxTimeoutSeconds: 60,
		Extra: upto.Extra{FeesSponsored: true, Contract: instance, Facilitator: account("old")}.JSON(),
	}
	if s.terms != nil {
		s.terms(&terms)
	}
	entry := terms.Authorization(stellar.CredentialsV1, 7)
	signErr := stellar.Testnet.Sign(&entry, keypair.Root("buyer"))
	if s.entry != nil {
		s.entry(&entry)
	}
	payload, err := upto.Payload(entry)
	if err := errors.Join(signErr, err); err != nil {
		t.Fatal(err)
	}
	request := &x402.Request{Requirements: required, Payload: x402.Payload{Version: x402.Version, Accepted: required, Payload: payload}}
	if s.request != nil {
		s.request(request)
	}
	return request
}

func TestRules(t *testing.T) {
	type (
		terms = upto.Terms
		entry = xdr.SorobanAuthorizationEntry
	)
	charge := func(amount string) sale {
		return sale{request: func(r *x402.Request) { r.Requirements.Amount = amount }}
	}
	naming := func(contract, facilitator stellar.Address) sale {
		return sale{request: func(r *x402.Request) {
			r.Requirements.Extra = upto.Extra{FeesSponsored: true, Contract: contract, Facilitator: facilitator}.JSON()
		}}
	}
	payload := func(text string) sale {
		return sale{request: func(r *x402.Request) { r.Payload.Payload = []byte(`{"authorization":"` + text + `"}`) }}
	}
	for name, tt := range map[string]struct {
		sale
		code string
	}{
		"the ceiling":       {charge("500"), ""},
		"less":              {charge("1"), ""},
		"nothing":           {charge("0"), ""},
		"more":              {charge("501"), x402.CodeExceedsCeiling},
		"a negative charge": {charge("-1"), x402.CodeInvalidAmount},
		"a padded zero":     {charge("00"), x402.CodeInvalidAmount},

		"a ceiling of zero":     {sale{request: func(r *x402.Request) { r.Payload.Accepted.Amount = "0" }}, x402.CodeInvalidAmount},
		"a lower ceiling shown": {sale{request: func(r *x402.Request) { r.Payload.Accepted.Amount, r.Requirements.Amount = "5", "5" }}, x402.CodeWrongAmount},
		"another payee shown":   {sale{request: func(r *x402.Request) { r.Payload.Accepted.PayTo = elsewhere.String() }}, x402.CodeAcceptedMismatch},
		"exact's extra":         {sale{request: func(r *x402.Request) { r.Requirements.Extra = x402.SponsoredFees() }}, x402.CodeInvalidRequirements},
		"another contract":      {naming(elsewhere, account("old")), x402.CodeWrongContract},
		"another facilitator":   {naming(instance, account("stranger")), x402.CodeWrongFacilitator},
		"our other key":         {naming(instance, account("new")), x402.CodeInvocationMismatch},
		"no entry":              {payload("AAAA"), x402.CodeMalformed},
		"a huge entry":          {payload(strings.Repeat("A", 70_000)), x402.CodeTooLarge},

		"signed for another contract": {sale{terms: func(t *terms) { t.Contract = elsewhere }}, x402.CodeInvocationMismatch},
		"signed for another asset":    {sale{terms: func(t *terms) { t.Asset = elsewhere }}, x402.CodeWrongAsset},
		"signed for another payee":    {sale{terms: func(t *terms) { t.To = elsewhere }}, x402.CodeWrongRecipient},
		"signed for less":             {sale{terms: func(t *terms) { t.Ceiling = big.NewInt(499) }}, x402.CodeWrongAmount},
		"paid by the payee":           {sale{terms: func(t *terms) { t.From = t.To }}, x402.CodeSelfPayment},
		"paid by the facilitator":     {sale{terms: func(t *terms) { t.From = account("old") }}, x402.CodeFacilitatorIsPayer},
		"paid to the contract": {sale{
			terms: func(t *terms) { t.To = instance },
			request: func(r *x402.Request) {
				r.Requirements.PayTo, r.Payload.Accepted.PayTo = instance.String(), instance.String()
			},
		}, x402.CodeInvalidPayTo},

		"unsigned":         {sale{entry: func(e *entry) { e.Credentials.Address.Signature = xdr.ScVal{Type: xdr.ScValTypeScvVoid} }}, x402.CodeMissingPayerSignature},
		"a longer life":    {sale{entry: func(e *entry) { e.Credentials.Address.SignatureExpirationLedger++ }}, x402.CodeDeadlineMismatch},
		"a source's entry": {sale{entry: func(e *entry) { e.Credentials = xdr.SorobanCredentials{} }}, x402.CodeUnsupportedAuthType},
		"a call left out":  {sale{entry: func(e *entry) { e.RootInvocation.SubInvocations = e.RootInvocation.SubInvocations[:1] }}, x402.CodeInvocationMismatch},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := policy.Check(tt.build(t), func(a stellar.Address) bool { return a == account("old") })
			if refusal, _ := errors.AsType[*scheme.Refusal](err); (err == nil) != (tt.code == "") || err != nil && refusal.Code != tt.code {
				t.Fatalf("got %v, want code %q", err, tt.code)
			}
			if err == nil && (p.Amount.String() != p.Request.Requirements.Amount || p.AuthorizedAmount.Int64() != 500 || p.CheckSignature() != nil) {
				t.Errorf("got %+v", p)
			}
		})
	}
}
