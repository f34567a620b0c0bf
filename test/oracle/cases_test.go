package oracle

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

const randomCases = 600

// A transfer describes a case. Its zero value is a good payment of USDC from the buyer to the seller.
type transfer struct {
	name, token, from, to string
	amount                *big.Int
	muxed, v2             bool
	nonce                 int64
	// life is added to the usual 60 ledgers that the authorization lasts.
	life int
	flaw flaw
}

// A flaw is something wrong with an authorization.
type flaw int

const (
	sound flaw = iota
	wrongKey
	firstKeyOnly
	masterKeyOnly
	forged
	otherNetwork
	otherAmount
	otherCredentialType
	unsigned
	noSignatures
	reversed
	noEntry
	sourceCredentials
	flaws
)

var named = []transfer{
	{name: "good"},
	{name: "good with V2 credentials", v2: true},
	{name: "good in XLM", token: "XLM"},
	{name: "good to a muxed account", muxed: true},
	{name: "good to a contract", to: "wallet"},
	{name: "good to a contract with no balance yet", to: "empty wallet"},
	{name: "good from a multisig account", from: "multisig"},
	{name: "good from an account with its master key disabled", from: "rotated"},
	{name: "good from a smart account", from: "wallet"},
	{name: "good from a smart account that emits an event", from: "chatty wallet"},
	{name: "good from an archived balance", from: "archived wallet"},
	{name: "good in a Wasm token", token: "Wasm"},
	{name: "good in a Wasm token to a muxed account", token: "Wasm", muxed: true},
	{name: "good XLM that creates the recipient", token: "XLM", to: "no account", amount: big.NewInt(xlm)},
	{name: "smart account moves another balance", from: "leaky wallet"},
	{name: "issuer pays, which is a mint", from: "issuer"},
	{name: "issuer is paid, which is a burn", to: "issuer"},
	{name: "payer is short", amount: big.NewInt(funds + 1)},
	{name: "payer's funds are on offer", from: "trader", amount: big.NewInt(11)},
	{name: "payer would spend its XLM reserve", token: "XLM", amount: big.NewInt(funds)},
	{name: "payer has no trustline", from: "no trustline"},
	{name: "payer has no account", from: "no account"},
	{name: "payer is frozen", from: "frozen"},
	{name: "payer is short of a Wasm token", token: "Wasm", amount: big.NewInt(funds + 1)},
	{name: "smart account is short", from: "wallet", amount: big.NewInt(funds + 1)},
	{name: "smart account has no balance", from: "empty wallet"},
	{name: "smart account is frozen", from: "frozen wallet"},
	{name: "smart account refuses", from: "refusing wallet"},
	{name: "smart account's signature is forged", from: "wallet", flaw: forged},
	{name: "smart account does not exist", from: "no contract"},
	{name: "recipient has no trustline", to: "no trustline"},
	{name: "recipient has no account", to: "no account"},
	{name: "recipient has no account and gets too little XLM", token: "XLM", to: "no account"},
	{name: "recipient is full", to: "full"},
	{name: "recipient is frozen", to: "frozen"},
	{name: "recipient contract needs the issuer's approval", token: "GUARDED", to: "empty wallet"},
	{name: "nonce is spent", nonce: spentNonce},
	{name: "nonce is spent in a Wasm token", token: "Wasm", nonce: spentNonce},
	{name: "signature has expired", life: -61},
	{name: "signature expires before the next ledger", life: -60},
	{name: "signature lasts too long", life: 180 * day},
	{name: "signature is forged", flaw: forged},
	{name: "signature is by a stranger", flaw: wrongKey},
	{name: "signature is by a disabled master key", from: "rotated", flaw: masterKeyOnly},
	{name: "signature is for another network", flaw: otherNetwork},
	{name: "signature is for the other credential type", flaw: otherCredentialType},
	{name: "signature is void", flaw: unsigned},
	{name: "signatures weigh too little", from: "multisig", flaw: firstKeyOnly},
	{name: "signatures are out of order", from: "multisig", flaw: reversed},
	{name: "authorization is for another amount", flaw: otherAmount},
	{name: "authorization is missing", flaw: noEntry},
}

// questions are the named cases, which change nothing, and then random ones that build on each other.
func (w *world) questions() []Question {
	var questions []Question
	for i, t := range named {
		t.nonce = cmp.Or(t.nonce, int64(i+1))
		questions = append(questions, w.question(t, startLedger))
	}
	random := rand.New(rand.NewPCG(402, 402))
	sequence := uint32(startLedger)
	for range randomCases {
		// Now and then enough time passes for nonces to vanish and lifetimes to need topping up.
		sequence += pick(random, append(slices.Repeat([]uint32{2}, 30), 800, day+1)...)
		questions = append(questions, w.question(w.randomTransfer(random), sequence))
	}
	return questions
}

func pick[Value any](random *rand.Rand, values ...Value) Value {
	return values[random.IntN(len(values))]
}

func (w *world) randomTransfer(random *rand.Rand) transfer {
	parties := append(slices.Sorted(maps.Keys(w.parties)), "buyer", "buyer", "seller", "multisig", "wallet")
	t := transfer{
		token: pick(random, "USDC", "USDC", "XLM", "GUARDED", "EU", "Wasm"),
		from:  pick(random, parties...), to: pick(random, parties...),
		amount: big.NewInt(pick(random, 0, 1, 10, 11, random.Int64N(xlm), random.Int64N(xlm), xlm, funds)),
		muxed:  random.IntN(4) == 0, v2: random.IntN(2) == 0,
		// So few nonces that some are replayed.
		nonce: 1 + random.Int64N(6),
	}
	switch random.IntN(20) {
	case 0:
		t.life = pick(random, -61, -60, -59, 1000, 180*day-61, 180*day-60)
	case 1:
		if t.amount = big.NewInt(-1); t.token != "Wasm" {
			t.amount = pick(random, t.amount, big.NewInt(math.MaxInt64), new(big.Int).Lsh(big.NewInt(1), 100))
		}
	case 2, 3, 4:
		t.flaw = flaw(random.IntN(int(flaws)))
	}
	return t
}

func (w *world) question(t transfer, sequence uint32) Question {
	from := cmp.Or(t.from, "buyer")
	payer, to := w.parties[from], w.parties[cmp.Or(t.to, "seller")].address
	if t.muxed {
		to = muxed(to, math.MaxUint64-1)
	}
	call := soroban.Transfer(w.tokens[cmp.Or(t.token, "USDC")], payer.address, to, scval.I128(cmp.Or(t.amount, big.NewInt(1000))))
	authorization := soroban.Authorization{
		Address: payer.address, Call: call, Nonce: t.nonce, Expiry: uint32(int(sequence) + 60 + t.life), V2: t.v2,
	}
	op := soroban.Operation(call, t.flaw.sign(authorization, key(from), payer.keys)...)
	return Question{Name: t.name, Ledger: sequence, Operation: ledger.Base64(op.Body.InvokeHostFunctionOp), RecordV2: t.v2, Keep: t.name == ""}
}

// muxed gives a G address an id. It leaves a contract's as it is.
func muxed(address xdr.ScAddress, id xdr.Uint64) xdr.ScAddress {
	if address.AccountId == nil {
		return address
	}
	return xdr.ScAddress{Type: xdr.ScAddressTypeScAddressTypeMuxedAccount, MuxedAccount: &xdr.MuxedEd25519Account{Id: id, Ed25519: *address.AccountId.Ed25519}}
}

func (f flaw) sign(a soroban.Authorization, master *keypair.Full, keys []*keypair.Full) []xdr.SorobanAuthorizationEntry {
	entry := a.Sign(passphrase, keys...)
	signature := &soroban.Credentials(entry.Credentials).Signature
	signatures, _ := scval.Items(*signature)
	switch f {
	case wrongKey:
		entry = a.Sign(passphrase, key("stranger"))
	case firstKeyOnly:
		entry = a.Sign(passphrase, keys[0])
	case masterKeyOnly:
		entry = a.Sign(passphrase, master)
	case forged:
		signed, _ := scval.Member(signatures[0], "signature")
		(*signed.Bytes)[0] ^= 1
	case otherNetwork:
		entry = a.Sign("another network", keys...)
	case otherAmount:
		a.Call.Args = append(a.Call.Args[:2:2], scval.Amount(12345))
		entry = a.Sign(passphrase, keys...)
	case otherCredentialType:
		a.V2 = !a.V2
		*signature = soroban.Credentials(a.Sign(passphrase, keys...).Credentials).Signature
	case unsigned:
		*signature = scval.Void()
	case noSignatures:
		*signature = scval.Vec()
	case reversed:
		slices.Reverse(signatures)
	case sourceCredentials:
		entry.Credentials = xdr.SorobanCredentials{}
	case noEntry:
		return nil
	}
	return []xdr.SorobanAuthorizationEntry{entry}
}
