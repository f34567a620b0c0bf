package stellar_test

import (
	"crypto/ed25519"
	"encoding/json"
	"math/big"
	"os"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/sdk/stellar"
)

func TestAddressesAgreeWithTheSDK(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		key := [32]byte(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "key"))
		muxed := stellar.MuxedAddress(key, rapid.Uint64().Draw(t, "id"))
		for _, address := range []stellar.Address{stellar.AccountAddress(key), stellar.ContractAddress(key), muxed} {
			text, err := address.ScAddress().String()
			if err != nil || text != address.String() {
				t.Fatalf("wrote %s, the SDK %s (%v)", address, text, err)
			}
			if back, ok := stellar.AddressIn(address.ScVal()); !ok || back != address || stellar.MustAddress(text) != address {
				t.Fatalf("%s did not survive a round trip", address)
			}
		}
		if muxed.Base() != stellar.AccountAddress(key) {
			t.Fatalf("base of %s is %s", muxed, muxed.Base())
		}
	})
}

func TestParseAddressRefuses(t *testing.T) {
	good := stellar.Testnet.USDCIssuer
	for _, text := range []string{"", "G", good[:55], good[:55] + "A", strings.ToLower(good), " " + good, good + "\n", keypair.MustRandom().Seed()} {
		if address, err := stellar.ParseAddress(text); err == nil {
			t.Errorf("read %q as %s", text, address)
		}
	}
}

func TestUSDCContractsDeriveFromTheirIssuers(t *testing.T) {
	for _, network := range []stellar.Network{stellar.Testnet, stellar.Pubnet} {
		id, err := xdr.MustNewCreditAsset("USDC", network.USDCIssuer).ContractID(network.Passphrase)
		if got := stellar.ContractAddress(id).String(); err != nil || got != network.USDC {
			t.Errorf("%s: derived %s (%v), want %s", network, got, err, network.USDC)
		}
	}
}

func TestAmountsSurviveEveryForm(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		amount := new(big.Int).SetBytes(rapid.SliceOfN(rapid.Byte(), 0, 16).Draw(t, "amount"))
		amount.Rsh(amount, 1)
		decimals := rapid.IntRange(0, 38).Draw(t, "decimals")
		if back, err := stellar.ParseUnits(stellar.FormatUnits(amount, decimals), decimals); err != nil || back.Cmp(amount) != 0 {
			t.Fatalf("%s came back from text as %s (%v)", amount, back, err)
		}
		if rapid.Bool().Draw(t, "negative") {
			amount.Neg(amount)
		}
		if back, ok := stellar.AmountIn(stellar.AmountVal(amount)); !ok || back.Cmp(amount) != 0 {
			t.Fatalf("%s came back from XDR as %s", amount, back)
		}
	})
}

func TestParseUnits(t *testing.T) {
	for text, want := range map[string]int64{"0.01": 100_000, ".5": 5_000_000, "2": 20_000_000, "1.00000000": 10_000_000, "0": 0} {
		if got, err := stellar.ParseUnits(text, 7); err != nil || got.Int64() != want {
			t.Errorf("%q: got %v (%v), want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", ".", "-1", "+1", "1e3", "1,5", "1.2.3", "0.00000001", "1_000", strings.Repeat("9", 35)} {
		if got, err := stellar.ParseUnits(text, 7); err == nil {
			t.Errorf("read %q as %s", text, got)
		}
	}
}

func TestParseAmountRefuses(t *testing.T) {
	tooLarge := new(big.Int).Lsh(big.NewInt(1), 127).String()
	for _, text := range []string{"", "0", "01", "-1", "+1", "1.0", "1e3", " 1", "1_0", "١", tooLarge} {
		if got, err := stellar.ParseAmount(text); err == nil {
			t.Errorf("read %q as %s", text, got)
		}
	}
}

func TestParseAssets(t *testing.T) {
	other := stellar.Pubnet.USDC
	assets, err := stellar.Testnet.ParseAssets(" usdc , " + other + ":EURC:6:10:500,")
	if err != nil || len(assets) != 2 || assets[0].Contract != stellar.Testnet.USDC || assets[1].Format(assets[1].Max) != "0.0005 EURC" {
		t.Fatalf("got %+v (%v)", assets, err)
	}
	for list, want := range map[string]string{
		"XLM":                               "write USDC",
		"USDC,USDC":                         "listed twice",
		stellar.Testnet.USDCIssuer + ":A:7": "not a C address",
		other + ":A B:7":                    "symbol",
		other + ":A:-1":                     "decimals",
		other + ":A:7:0.1:5":                "minimum is not",
		other + ":A:7:9:5":                  "above the maximum",
	} {
		if _, err := stellar.Testnet.ParseAssets(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", list, err, want)
		}
	}
}

func TestSignaturePayloadOfAStockClient(t *testing.T) {
	data, err := os.ReadFile(sharedtest.Path(t, "data/stellar-recordings/x402-client/transfer-signed.json"))
	if err != nil {
		t.Fatal(err)
	}
	var recorded struct{ Tx string }
	var envelope xdr.TransactionEnvelope
	if err := json.Unmarshal(data, &recorded); err != nil {
		t.Fatal(err)
	}
	if err := xdr.SafeUnmarshalBase64(recorded.Tx, &envelope); err != nil {
		t.Fatal(err)
	}
	entry := envelope.Operations()[0].Body.InvokeHostFunctionOp.Auth[0]
	signed := (**stellar.AddressCredentials(entry).Signature.Vec)[0]
	key, _ := stellar.Field(signed, "public_key")
	signature, _ := stellar.Field(signed, "signature")
	for network, want := range map[stellar.Network]bool{stellar.Testnet: true, stellar.Pubnet: false} {
		payload, err := network.SignaturePayload(entry)
		if got := ed25519.Verify([]byte(*key.Bytes), payload[:], *signature.Bytes); err != nil || got != want {
			t.Errorf("%s: verified %t (%v), want %t", network, got, err, want)
		}
	}
}
