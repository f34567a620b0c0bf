package upto

import (
	"encoding/hex"
	"errors"
	"flag"
	"math/big"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

var update = flag.Bool("update", false, "rewrite the results in docs/upto.md")

const page = "../../docs/upto.md"

var vectorsBlock = regexp.MustCompile("(?s)## Test vectors.*?```json\n(.*?)\n```")

type vectors struct {
	Network            stellar.Network `json:"network"`
	WasmHash           string          `json:"wasmHash"`
	Deployer           stellar.Address `json:"deployer"`
	SettlementContract stellar.Address `json:"settlementContract"`
	Facilitator        stellar.Address `json:"facilitator"`
	Asset              stellar.Address `json:"asset"`
	PayerSeed          string          `json:"payerSeed"`
	Payer              stellar.Address `json:"payer"`
	Cases              []struct {
		Credentials      string          `json:"credentials"`
		PayTo            stellar.Address `json:"payTo"`
		MaxAmount        string          `json:"maxAmount"`
		ValidAfter       uint32          `json:"validAfter"`
		Deadline         uint32          `json:"deadline"`
		Nonce            int64           `json:"nonce,string"`
		SignaturePayload string          `json:"signaturePayload"`
		Payload          jsontext.Value  `json:"payload"`
	} `json:"cases"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The test works out every result from the page's inputs, and the page must say the same.
func TestVectorsInTheManual(t *testing.T) {
	text := string(must(os.ReadFile(page)))
	block := vectorsBlock.FindStringSubmatch(text)[1]
	var v vectors
	if err := json.Unmarshal([]byte(block), &v); err != nil || len(v.Cases) == 0 {
		t.Fatalf("the page has no vectors: %v", err)
	}
	key := must(keypair.FromRawSeed([32]byte(must(hex.DecodeString(v.PayerSeed)))))
	v.WasmHash, v.SettlementContract, v.Payer = Code.String(), Address(v.Network, v.Deployer), stellar.MustAddress(key.Address())
	for i := range v.Cases {
		c := &v.Cases[i]
		terms := Terms{
			Contract: v.SettlementContract, Facilitator: v.Facilitator, Asset: v.Asset, From: v.Payer, To: c.PayTo,
			Ceiling: must(stellar.ParseAmount(c.MaxAmount)), ValidAfter: c.ValidAfter, Deadline: c.Deadline,
		}
		kind := map[string]xdr.SorobanCredentialsType{"ADDRESS": stellar.CredentialsV1, "ADDRESS_V2": stellar.CredentialsV2}[c.Credentials]
		entry := terms.Authorization(kind, c.Nonce)
		hash := must(v.Network.SignaturePayload(entry))
		if err := v.Network.Sign(&entry, key); err != nil {
			t.Fatal(err)
		}
		c.SignaturePayload, c.Payload = hex.EncodeToString(hash[:]), must(Payload(entry))
		if read, parsed, err := Parse(c.Payload); err != nil || !reflect.DeepEqual(read, terms) || parsed.Nonce != c.Nonce {
			t.Errorf("case %d reads back as %+v (%v)", i, read, err)
		}
	}
	want := string(must(json.Marshal(v, jsontext.WithIndent("  "))))
	if *update {
		if err := os.WriteFile(page, []byte(strings.Replace(text, block, want, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if block != want {
		t.Errorf("%s should say:\n%s", page, want)
	}
}

func someTerms() Terms {
	return Terms{
		Contract: stellar.ContractAddress([32]byte{1}), Facilitator: stellar.AccountAddress([32]byte{2}), Asset: stellar.ContractAddress([32]byte{3}),
		From: stellar.AccountAddress([32]byte{4}), To: stellar.AccountAddress([32]byte{5}), Ceiling: big.NewInt(500), Deadline: 20,
	}
}

func TestParseRefusesAnyOtherTree(t *testing.T) {
	type tree = xdr.SorobanAuthorizedInvocation
	stranger, muxed := stellar.ContractAddress([32]byte{9}), stellar.MuxedAddress([32]byte{9}, 1)
	theft := stellar.Authorized(stellar.Transfer{Asset: stranger, From: someTerms().From, To: stranger, Amount: big.NewInt(1)}.Call())
	for name, change := range map[string]func(root *tree){
		"another function":     func(root *tree) { root.Function.ContractFn.FunctionName = "transfer" },
		"the amount is signed": func(root *tree) { *root.Function.ContractFn = someTerms().Call(big.NewInt(1)) },
		"no ceiling":           func(root *tree) { root.Function.ContractFn.Args[2] = stellar.U32Val(1) },
		"no recipient":         func(root *tree) { root.Function.ContractFn.Args[1] = stellar.U32Val(1) },
		"a muxed facilitator":  func(root *tree) { root.Function.ContractFn.Args[5] = muxed.ScVal() },
		"the allowance stays":  func(root *tree) { root.SubInvocations = root.SubInvocations[:1] },
		"a third call":         func(root *tree) { root.SubInvocations = append(root.SubInvocations, theft) },
		"a deeper call":        func(root *tree) { root.SubInvocations[0].SubInvocations = []tree{theft} },
		"another spender":      func(root *tree) { root.SubInvocations[0].Function.ContractFn.Args[1] = stranger.ScVal() },
		"a larger allowance": func(root *tree) {
			root.SubInvocations[0].Function.ContractFn.Args[2] = stellar.AmountVal(big.NewInt(501))
		},
		"another token's approval": func(root *tree) { root.SubInvocations[1].Function.ContractFn.ContractAddress = stranger.ScAddress() },
	} {
		entry := someTerms().Authorization(stellar.CredentialsV1, 1)
		change(&entry.RootInvocation)
		if _, _, err := Parse(must(Payload(entry))); !errors.Is(err, ErrNotAuthorization) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	bySource := someTerms().Authorization(stellar.CredentialsV1, 1)
	bySource.Credentials = xdr.SorobanCredentials{}
	if _, _, err := Parse(must(Payload(bySource))); !errors.Is(err, ErrNotAuthorization) {
		t.Errorf("source-account credentials: got %v", err)
	}
	huge := `{"authorization":"` + strings.Repeat("A", 1<<17) + `"}`
	if _, _, err := Parse([]byte(huge)); !errors.Is(err, stellar.ErrEnvelopeTooLarge) {
		t.Errorf("a huge payload: got %v", err)
	}
}

func TestExtra(t *testing.T) {
	extra := Extra{FeesSponsored: true, Contract: someTerms().Contract, Facilitator: someTerms().Facilitator}
	if read, err := ParseExtra(extra.JSON()); err != nil || read != extra {
		t.Errorf("got %+v (%v)", read, err)
	}
	swapped := Extra{Contract: extra.Facilitator, Facilitator: extra.Contract}
	for _, bad := range []string{``, `null`, `{"areFeesSponsored":true}`, `{"settlementContract":5}`, string(swapped.JSON())} {
		if _, err := ParseExtra([]byte(bad)); err == nil {
			t.Errorf("accepted %s", bad)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, kind := range []xdr.SorobanCredentialsType{stellar.CredentialsV1, stellar.CredentialsV2} {
		f.Add([]byte(must(Payload(someTerms().Authorization(kind, 1)))))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		terms, entry, err := Parse(raw)
		if err == nil && must(xdr.MarshalBase64(terms.tree())) != must(xdr.MarshalBase64(entry.XDR.RootInvocation)) {
			t.Errorf("the entry authorizes something other than %+v", terms)
		}
	})
}
