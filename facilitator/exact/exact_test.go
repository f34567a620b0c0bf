package exact_test

import (
	"encoding/base64"
	"errors"
	"math/big"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var (
	buyerKey                   = keypair.Root("buyer")
	buyer, seller, facilitator = stellar.MustAddress(buyerKey.Address()), stellar.AccountAddress([32]byte{1}), stellar.AccountAddress([32]byte{2})
	stranger                   = stellar.AccountAddress([32]byte{3})
	usdc, otherToken           = stellar.MustAddress(stellar.Testnet.USDC), stellar.ContractAddress([32]byte{4})
	payment                    = stellar.Transfer{Asset: usdc, From: buyer, To: seller, Amount: big.NewInt(100)}

	policy = scheme.Policy{
		Network:           stellar.Testnet,
		Schemes:           []scheme.Scheme{exact.Scheme{}},
		Assets:            []stellar.Asset{{Contract: stellar.Testnet.USDC, Symbol: "USDC", Decimals: 7, Min: big.NewInt(10), Max: big.NewInt(1000)}},
		MinTimeoutSeconds: 10, MaxLifetimeSeconds: 3600, ExpirationMargin: 2, ExpirationSlack: 8,
	}
)

func ours(address stellar.Address) bool { return address == facilitator }

func codeOf(err error) string {
	if refusal, ok := errors.AsType[*scheme.Refusal](err); ok {
		return refusal.Code
	}
	if err != nil {
		return "uncoded: " + err.Error()
	}
	return ""
}

func requestFor(transfer stellar.Transfer, envelope xdr.TransactionEnvelope) *x402.Request {
	terms := x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: transfer.Asset.String(), PayTo: transfer.To.String(),
		Amount: transfer.Amount.String(), MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
	}
	encoded, err := xdr.MarshalBase64(envelope)
	if err != nil {
		panic(err)
	}
	return &x402.Request{Requirements: terms, Payload: x402.Payload{Version: 2, Accepted: terms, Payload: x402.TransactionPayload(encoded)}}
}

func signed(transfer stellar.Transfer, kind xdr.SorobanCredentialsType) xdr.SorobanAuthorizationEntry {
	entry := transfer.Authorization(kind, 7, 1060)
	if err := stellar.Testnet.Sign(&entry, buyerKey); err != nil {
		panic(err)
	}
	return entry
}

func goodEnvelope() xdr.TransactionEnvelope {
	return stellar.CallEnvelope(payment.Call(), signed(payment, stellar.CredentialsV1))
}

func judge(request *x402.Request) (*scheme.Payment, error) {
	p, err := policy.Check(request, ours)
	if err == nil {
		err = p.CheckSignature()
	}
	return p, err
}

func TestTerms(t *testing.T) {
	type request = x402.Request
	amount := func(text string) func(*request) { return func(r *request) { r.Requirements.Amount = text } }
	extra := func(text string) func(*request) { return func(r *request) { r.Requirements.Extra = []byte(text) } }
	transaction := func(change func(string) string) func(*request) {
		return func(r *request) { r.Payload.Payload = x402.TransactionPayload(change(r.Payload.Transaction())) }
	}
	for code, changes := range map[string][]func(*request){
		"":                         {func(*request) {}, extra(`{"areFeesSponsored":true,"splits":[]}`)},
		x402.CodeInvalidVersion:    {func(r *request) { r.Payload.Version = 1 }},
		x402.CodeUnsupportedScheme: {func(r *request) { r.Payload.Accepted.Scheme = "upto" }},
		x402.CodeNetworkMismatch:   {func(r *request) { r.Payload.Accepted.Network = stellar.Pubnet.ID }},
		x402.CodeAssetNotAccepted:  {func(r *request) { r.Requirements.Asset = "USDC" }},
		x402.CodeInvalidPayTo: {
			func(r *request) { r.Requirements.PayTo = buyerKey.Seed() },
			func(r *request) { r.Requirements.PayTo = strings.ToLower(r.Requirements.PayTo) },
		},
		x402.CodeInvalidAmount:    {amount(""), amount("0"), amount("0100"), amount("-100"), amount("1.5"), amount("1e2"), amount(" 100")},
		x402.CodeAmountOutOfRange: {amount("9"), amount("1001"), amount(strings.Repeat("9", 5000))},
		x402.CodeTimeoutOutOfRange: {
			func(r *request) { r.Requirements.MaxTimeoutSeconds = 9 },
		},
		x402.CodeFeesNotSponsored:    {extra(``), extra(`null`), extra(`[]`), extra(`{"areFeesSponsored":"true"}`)},
		x402.CodeInvalidRequirements: {extra(`{"areFeesSponsored":true,"splits":[{}]}`)},
		x402.CodeAcceptedMismatch: {
			func(r *request) { r.Payload.Accepted.Amount = "10" },
			func(r *request) { r.Payload.Accepted.PayTo = stranger.String() },
			func(r *request) { r.Payload.Accepted.Asset = otherToken.String() },
		},
		x402.CodeTooLarge: {transaction(func(string) string { return strings.Repeat("A", 65540) })},
		x402.CodeMalformed: {
			transaction(func(string) string { return "" }), transaction(func(string) string { return "not base64" }),
			transaction(func(s string) string { return s[:100] }),
			transaction(func(s string) string {
				raw, _ := base64.StdEncoding.DecodeString(s)
				return base64.StdEncoding.EncodeToString(append(raw, 0, 0, 0, 0))
			}),
		},
	} {
		for i, change := range changes {
			r := requestFor(payment, goodEnvelope())
			change(r)
			if _, err := judge(r); codeOf(err) != code || err != nil && strings.Contains(err.Error(), buyerKey.Seed()) {
				t.Errorf("change %d: got %v, want %q", i, err, code)
			}
		}
	}
}

// A draft is an envelope with its parts at hand.
type draft struct {
	*xdr.Transaction
	*xdr.InvokeHostFunctionOp
	envelope *xdr.TransactionEnvelope
	call     *xdr.InvokeContractArgs
	payer    *xdr.SorobanAddressCredentials
}

func muxedAccount(address stellar.Address) *xdr.MuxedAccount {
	return new(xdr.MustMuxedAddress(stellar.MuxedAddress(address.Key(), 1).String()))
}

func entryOf(signer stellar.Address) xdr.SorobanAuthorizationEntry {
	transfer := payment
	transfer.From = signer
	return signed(transfer, stellar.CredentialsV2)
}

func TestEnvelope(t *testing.T) {
	conditions := func(v2 xdr.PreconditionsV2) func(draft) {
		return func(d draft) { d.Cond = xdr.Preconditions{Type: xdr.PreconditionTypePrecondV2, V2: &v2} }
	}
	argument := func(i int, value xdr.ScVal) func(draft) { return func(d draft) { d.call.Args[i] = value } }
	signature := func(change func(xdr.ScVec) xdr.ScVal) func(draft) {
		return func(d draft) { d.payer.Signature = change(**d.payer.Signature.Vec) }
	}
	for code, changes := range map[string][]func(draft){
		"": {
			conditions(xdr.PreconditionsV2{TimeBounds: &xdr.TimeBounds{MaxTime: 1}}),
			func(d draft) { d.Auth[0] = signed(payment, stellar.CredentialsV2) },
			func(d draft) { d.Auth = append(d.Auth, entryOf(stranger)) },
			func(d draft) { d.SourceAccount = *muxedAccount(buyer) },
		},
		x402.CodeMalformed: {func(d draft) {
			inner := xdr.FeeBumpTransactionInnerTx{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: d.envelope.V1}
			bump := xdr.FeeBumpTransactionEnvelope{Tx: xdr.FeeBumpTransaction{FeeSource: *muxedAccount(buyer), InnerTx: inner}}
			*d.envelope = xdr.TransactionEnvelope{Type: xdr.EnvelopeTypeEnvelopeTypeTxFeeBump, FeeBump: &bump}
		}},
		x402.CodeWrongOperation: {
			func(d draft) { d.Operations = nil },
			func(d draft) { d.Operations = append(d.Operations, d.Operations[0]) },
			func(d draft) { d.Operations[0].Body = xdr.OperationBody{Type: xdr.OperationTypeInflation} },
			func(d draft) {
				d.HostFunction = xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeUploadContractWasm, Wasm: &[]byte{}}
			},
		},
		x402.CodeWrongFunction: {
			func(d draft) { d.call.FunctionName = "approve" },
			func(d draft) { d.call.Args = d.call.Args[:2] },
			argument(2, stellar.U32Val(100)), argument(0, stellar.MuxedAddress(buyer.Key(), 1).ScVal()),
		},
		x402.CodeUnsafeSource: {
			func(d draft) { d.SourceAccount = *muxedAccount(facilitator) },
			func(d draft) { d.Operations[0].SourceAccount = muxedAccount(facilitator) },
		},
		x402.CodeOperationSourceSet: {func(d draft) { d.Operations[0].SourceAccount = muxedAccount(buyer) }},
		x402.CodeFacilitatorIsPayer: {argument(0, facilitator.ScVal())},
		x402.CodeWrongAsset:         {func(d draft) { d.call.ContractAddress = otherToken.ScAddress() }},
		x402.CodeWrongRecipient:     {argument(1, stranger.ScVal()), argument(1, stellar.MuxedAddress(seller.Key(), 1).ScVal())},
		x402.CodeSelfPayment:        {argument(0, seller.ScVal())},
		x402.CodeWrongAmount:        {argument(2, stellar.AmountVal(big.NewInt(101))), argument(2, stellar.AmountVal(big.NewInt(-100)))},
		x402.CodeUnsupportedPreconditions: {
			conditions(xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{}}), conditions(xdr.PreconditionsV2{MinSeqAge: 1}),
			conditions(xdr.PreconditionsV2{ExtraSigners: []xdr.SignerKey{xdr.MustSigner(buyer.String())}}),
		},
		x402.CodeUnsupportedAuthType: {
			func(d draft) { d.Auth[0].Credentials = xdr.SorobanCredentials{} },
			func(d draft) {
				d.Auth[0].Credentials = xdr.SorobanCredentials{
					Type:                 xdr.SorobanCredentialsTypeSorobanCredentialsAddressWithDelegates,
					AddressWithDelegates: &xdr.SorobanAddressCredentialsWithDelegates{AddressCredentials: *d.payer},
				}
			},
		},
		x402.CodeNoAuthEntries:     {func(d draft) { d.Auth = nil }},
		x402.CodeFacilitatorInAuth: {func(d draft) { d.Auth = append(d.Auth, entryOf(facilitator)) }},
		x402.CodeHasSubinvocations: {func(d draft) {
			d.Auth[0].RootInvocation.SubInvocations = []xdr.SorobanAuthorizedInvocation{entryOf(buyer).RootInvocation}
		}},
		x402.CodeMissingPayerSignature: {
			func(d draft) { d.Auth[0] = entryOf(stranger) },
			func(d draft) { d.Auth[0] = payment.Authorization(stellar.CredentialsV1, 7, 1060) },
		},
		x402.CodePendingSignatures: {func(d draft) { d.Auth = append(d.Auth, payment.Authorization(stellar.CredentialsV1, 8, 1060)) }},
		x402.CodeInvocationMismatch: {
			func(d draft) { d.Auth[0].RootInvocation.Function.ContractFn.Args[1] = stranger.ScVal() },
			func(d draft) { d.Auth[0].RootInvocation.Function.ContractFn.FunctionName = "burn" },
		},
		x402.CodeInvalidSignature: {
			func(d draft) { d.payer.Nonce++ },
			func(d draft) { d.payer.SignatureExpirationLedger++ },
			func(d draft) {
				d.Auth[0].Credentials = xdr.SorobanCredentials{Type: stellar.CredentialsV2, AddressV2: d.payer}
			},
			func(d draft) { _ = stellar.Pubnet.Sign(&d.Auth[0], buyerKey) },
			signature(func(xdr.ScVec) xdr.ScVal { return stellar.VecVal() }),
			signature(func(v xdr.ScVec) xdr.ScVal { return v[0] }),
			signature(func(v xdr.ScVec) xdr.ScVal { return stellar.VecVal(v[0], v[0]) }),
			signature(func(xdr.ScVec) xdr.ScVal { return stellar.VecVal(stellar.MapVal()) }),
			// With the neutral point for a key, one signature fits every message.
			signature(func(xdr.ScVec) xdr.ScVal {
				neutral := append([]byte{1}, make([]byte, 63)...)
				return stellar.VecVal(stellar.MapVal(
					xdr.ScMapEntry{Key: stellar.SymbolVal("public_key"), Val: stellar.BytesVal(neutral[:32])},
					xdr.ScMapEntry{Key: stellar.SymbolVal("signature"), Val: stellar.BytesVal(neutral)},
				))
			}),
		},
	} {
		for i, change := range changes {
			envelope := goodEnvelope()
			invoke := envelope.V1.Tx.Operations[0].Body.InvokeHostFunctionOp
			change(draft{&envelope.V1.Tx, invoke, &envelope, invoke.HostFunction.InvokeContract, invoke.Auth[0].Credentials.Address})
			p, err := judge(requestFor(payment, envelope))
			if codeOf(err) != code {
				t.Errorf("change %d: got %v, want %q", i, err, code)
			}
			unread := code == x402.CodeMalformed || code == x402.CodeWrongOperation || code == x402.CodeWrongFunction
			if (p.Payer == "") != (unread || code == x402.CodeFacilitatorIsPayer) {
				t.Errorf("%s, change %d: the payer is %q", code, i, p.Payer)
			}
		}
	}
}

func TestExpiry(t *testing.T) {
	p, _ := judge(requestFor(payment, goodEnvelope()))
	for _, tt := range []struct {
		name     string
		latest   uint32
		interval time.Duration
		code     string
	}{
		{"a stock buyer", 1000, 5 * time.Second, ""},
		{"whose estimate is 5 s while ours is 6", 1000, 6 * time.Second, ""},
		{"and whose node is six ledgers ahead", 994, 6 * time.Second, ""},
		{"on a network with quick ledgers", 760, time.Second, ""},
		{"too far", 976, 5 * time.Second, x402.CodeExpirationTooFar},
		{"just the margin left", 1058, 5 * time.Second, ""},
		{"under the margin", 1059, 5 * time.Second, x402.CodeExpirationTooSoon},
		{"in its last ledger", 1060, 5 * time.Second, x402.CodeExpirationTooSoon},
		{"past it", 1061, 5 * time.Second, x402.CodeExpired},
	} {
		if got := codeOf(errors.Join(policy.CheckTimeLeft(p, tt.latest), policy.CheckLifetime(p, tt.latest, tt.interval))); got != tt.code {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.code)
		}
	}
}

func TestAnyTimeoutIsAcceptedButNoAuthorizationOutlivesTheLimit(t *testing.T) {
	r := requestFor(payment, goodEnvelope())
	for timeout, termsCode := range map[int]string{1200: "", 3600: "", 3601: x402.CodeExpirationTooFar, 1 << 30: x402.CodeExpirationTooFar} {
		r.Requirements.MaxTimeoutSeconds = timeout
		p, err := policy.Check(r, ours)
		if err != nil {
			t.Fatalf("%d s: %v", timeout, err)
		}
		// This is how a stock buyer signs.
		p.Expiration = 1000 + uint32(timeout+4)/5
		if got := codeOf(policy.CheckLifetime(p, 1000, 5*time.Second)); (got == "") != (timeout <= 3601) {
			t.Errorf("%d s: the authorization got %q", timeout, got)
		}
		if got := codeOf(policy.CheckTerms(r.Requirements)); got != termsCode {
			t.Errorf("%d s: the terms got %q, want %q", timeout, got, termsCode)
		}
	}
}

func TestNestedEnvelopeIsRefusedInLittleMemory(t *testing.T) {
	raw, _ := stellar.CallEnvelope(xdr.InvokeContractArgs{ContractAddress: usdc.ScAddress(), Args: []xdr.ScVal{stellar.U32Val(0xabcd)}}).MarshalBinary()
	head, _, _ := strings.Cut(string(raw), "\x00\x00\x00\x03\x00\x00\xab\xcd")
	// Vectors within vectors, each claiming 10,000 items.
	bomb := head + strings.Repeat("\x00\x00\x00\x10\x00\x00\x00\x01\x00\x00\x27\x10", 4000)
	r := requestFor(payment, goodEnvelope())
	r.Payload.Payload = x402.TransactionPayload(base64.StdEncoding.EncodeToString([]byte(bomb)))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := judge(r)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; codeOf(err) != x402.CodeMalformed || used > 8<<20 {
		t.Errorf("got %v with %d bytes", err, used)
	}
}

func FuzzEnvelope(f *testing.F) {
	for _, kind := range []xdr.SorobanCredentialsType{stellar.CredentialsV1, stellar.CredentialsV2} {
		raw, _ := stellar.CallEnvelope(payment.Call(), signed(payment, kind)).MarshalBinary()
		f.Add(raw)
	}
	template := requestFor(payment, goodEnvelope())
	f.Fuzz(func(t *testing.T, raw []byte) {
		r := *template
		r.Payload.Payload = x402.TransactionPayload(base64.StdEncoding.EncodeToString(raw))
		p, err := judge(&r)
		if strings.HasPrefix(codeOf(err), "uncoded") {
			t.Fatal(err)
		}
		if err != nil {
			return
		}
		if p.Asset != usdc || p.To != seller || p.Amount.Int64() != 100 || p.From == buyer && (p.Nonce != 7 || p.Expiration != 1060) {
			t.Fatalf("accepted %+v", p.Authorization)
		}
		if _, err := scheme.Envelope(p.Call).MarshalBinary(); err != nil {
			t.Fatal(err)
		}
	})
}
