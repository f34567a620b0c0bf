package stellar

import (
	"errors"
	"math/big"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"
)

func encode(t *testing.T, envelope xdr.TransactionEnvelope) string {
	t.Helper()
	encoded, err := xdr.MarshalBase64(envelope)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestParseInvocationReadsEveryKindOfEntryInOrder(t *testing.T) {
	key := keypair.MustRandom()
	transfer := Transfer{Asset: MustAddress(Testnet.USDC), From: MustAddress(key.Address()), To: ContractAddress([32]byte{1}), Amount: big.NewInt(5)}
	signed, unsigned := transfer.Authorization(CredentialsV1, 1, 100), transfer.Authorization(CredentialsV2, 2, 200)
	if err := Testnet.Sign(&signed, key); err != nil {
		t.Fatal(err)
	}
	delegated, source := transfer.Authorization(CredentialsV2, 3, 300), signed
	delegated.Credentials = xdr.SorobanCredentials{
		Type:                 xdr.SorobanCredentialsTypeSorobanCredentialsAddressWithDelegates,
		AddressWithDelegates: &xdr.SorobanAddressCredentialsWithDelegates{AddressCredentials: *delegated.Credentials.AddressV2},
	}
	source.Credentials = xdr.SorobanCredentials{}

	got, err := ParseInvocation(encode(t, CallEnvelope(transfer.Call(), source, signed, unsigned, delegated)))
	if err != nil || len(got.Auth) != 4 {
		t.Fatal(got, err)
	}
	for i, kind := range []AuthKind{AuthSourceAccount, AuthAddress, AuthAddress, AuthDelegated} {
		entry := got.Auth[i]
		authorized, ok := entry.Transfer()
		if entry.Kind != kind || entry.Nonce != int64(i) || entry.Expiration != uint32(100*i) ||
			(entry.Signer == transfer.From) != (i > 0) || entry.IsSigned() != (i == 1) || !ok || authorized.To != transfer.To {
			t.Errorf("entry %d: %+v", i, entry)
		}
	}
}

func TestParseInvocationRefusesAnythingButOneContractCall(t *testing.T) {
	call := func(args ...xdr.ScVal) xdr.TransactionEnvelope {
		return CallEnvelope(xdr.InvokeContractArgs{ContractAddress: MustAddress(Testnet.USDC).ScAddress(), FunctionName: "f", Args: args})
	}
	twice, other, deep := call(), call(), U32Val(1)
	twice.V1.Tx.Operations = append(twice.V1.Tx.Operations, twice.V1.Tx.Operations[0])
	other.V1.Tx.Operations[0].Body = xdr.OperationBody{Type: xdr.OperationTypeInflation}
	for range 50 {
		deep = VecVal(deep)
	}
	for name, tt := range map[string]struct {
		encoded string
		want    error
	}{
		"too long":          {strings.Repeat("A", maxEnvelopeCharacters+4), ErrEnvelopeTooLarge},
		"not base64":        {"!", errNotEnvelope},
		"trailing bytes":    {strings.Repeat("A", 400), errNotEnvelope},
		"nested too deep":   {encode(t, call(deep)), errNotEnvelope},
		"v0":                {encode(t, xdr.TransactionEnvelope{V0: &xdr.TransactionV0Envelope{}}), errEnvelopeVersion},
		"two operations":    {encode(t, twice), ErrNotContractCall},
		"another operation": {encode(t, other), ErrNotContractCall},
	} {
		if _, err := ParseInvocation(tt.encoded); !errors.Is(err, tt.want) {
			t.Errorf("%s: got %v, want %v", name, err, tt.want)
		}
	}
}
