package oracle

import (
	"cmp"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
)

const (
	randomSettlements = 300
	usualCeiling      = 1000
	usualCharge       = 400
)

// An uptoSettlement describes a case. Its zero value is a good partial charge in USDC, from the buyer to the seller.
// Cases are built with sdk/upto, so the host judges that too.
type uptoSettlement struct {
	name, token, from, to string
	ceiling, charge       *big.Int
	muxed, v2, keep       bool
	nonce                 int64
	// The window is from the current ledger plus start, for 60 ledgers plus life.
	start, life int
	attack      attack
}

// An attack is what someone does with a good authorization.
type attack int

const (
	honest attack = iota
	swapToken
	swapRecipient
	swapMuxedID
	swapPayer
	raiseCeiling
	startEarlier
	endLater
	swapFacilitator
	strangerSettles
	payerSettles
	noFacilitatorEntry
	facilitatorSignsApart
	facilitatorSignedLess
	noPayerEntry
	forgedPayer
	keepAllowance
	signatureOutlivesDeadline
	approveAlone
	takeAllowance
	attacks
)

// In order. Those that are kept show that one payment does not disturb the next, and what a repeat payer costs.
var namedSettlements = []uptoSettlement{
	{name: "good"},
	{name: "good for the whole ceiling", charge: big.NewInt(usualCeiling)},
	{name: "good with V2 credentials", v2: true},
	{name: "good in XLM", token: "XLM"},
	{name: "good to a muxed account", muxed: true},
	{name: "good to a contract", to: "wallet"},
	{name: "good from a multisig account", from: "multisig"},
	{name: "good from a smart account", from: "wallet"},
	{name: "good from a smart account that emits an event", from: "chatty wallet"},
	{name: "good from a payer who has less than the ceiling", ceiling: big.NewInt(funds + 1)},
	{name: "good with the facilitator's own signed entry", attack: facilitatorSignsApart},
	{name: "good in the last ledger", life: -59},
	{name: "smart account moves another balance", from: "leaky wallet"},
	{name: "issuer pays, which is a mint", from: "issuer"},
	{name: "issuer is paid, which is a burn", to: "issuer"},
	{name: "payer is short", ceiling: big.NewInt(funds + 1), charge: big.NewInt(funds + 1)},
	{name: "payer has no trustline", from: "no trustline"},
	{name: "payer is frozen", from: "frozen"},
	{name: "smart account refuses", from: "refusing wallet"},
	{name: "recipient has no trustline", to: "no trustline"},
	{name: "recipient is full", to: "full"},
	{name: "muxed recipient's asset needs the issuer's approval", token: "GUARDED", muxed: true},
	{name: "charge is above the ceiling", charge: big.NewInt(usualCeiling + 1)},
	{name: "charge is zero", charge: big.NewInt(0)},
	{name: "charge is negative", charge: big.NewInt(-1)},
	{name: "window has not begun", start: 2},
	{name: "window has ended", life: -61},
	{name: "window has ended before the signature", life: -61, attack: signatureOutlivesDeadline},
	{name: "token is swapped", attack: swapToken},
	{name: "recipient is swapped", attack: swapRecipient},
	{name: "muxed id is swapped", muxed: true, attack: swapMuxedID},
	{name: "payer is swapped for an account with the same signer", from: "rotated", attack: swapPayer},
	{name: "ceiling is raised", attack: raiseCeiling},
	{name: "start is moved", start: 2, attack: startEarlier},
	{name: "deadline is moved", attack: endLater},
	{name: "facilitator is swapped", attack: swapFacilitator},
	{name: "a stranger settles", attack: strangerSettles},
	{name: "the payer settles", attack: payerSettles},
	{name: "facilitator's entry is missing", attack: noFacilitatorEntry},
	{name: "facilitator signed another amount", attack: facilitatorSignedLess},
	{name: "payer's signature is forged", attack: forgedPayer},
	{name: "payer does not authorize clearing the allowance", attack: keepAllowance},
	{name: "the approval is used alone", attack: approveAlone},
	{name: "a standing allowance is settled without the payer", from: "another", attack: noPayerEntry},
	{name: "a standing allowance is taken directly", from: "another", attack: takeAllowance},

	{name: "good first payment", keep: true, nonce: 1001},
	{name: "good repeat payment", keep: true},
	{name: "good with a lower ceiling and an earlier deadline", keep: true, ceiling: big.NewInt(usualCharge), life: -50},
	{name: "good with a higher ceiling after that", keep: true, ceiling: big.NewInt(xlm), charge: big.NewInt(xlm)},
	{name: "first payment is replayed for the rest", nonce: 1001, charge: big.NewInt(usualCeiling - usualCharge)},
}

func addressOf(address xdr.ScAddress) stellar.Address {
	converted, _ := stellar.AddressOf(address)
	return converted
}

func accountOf(name string) stellar.Address { return stellar.MustAddress(key(name).Address()) }

func uptoAddress() stellar.Address { return upto.Address(stellar.Testnet, accountOf("deployer")) }

func invoke(name string, sequence uint32, source string, op xdr.Operation, keep bool) Question {
	return Question{Name: name, Ledger: sequence, Source: ledger.Base64(accountID(source)), Operation: ledger.Base64(op.Body.InvokeHostFunctionOp), Keep: keep}
}

// uptoQuestions are the contract's upkeep, the named settlements, and then random ones that build on each other.
func (w *world) uptoQuestions() []Question {
	w.host.Install(w.draft, scval.Account(accountID("deployer")), contract.Wasm)
	w.draft.Put(ledger.NewAccount(accountID("facilitator"), funds, startLedger))
	twin := w.draft.Edit(ledger.AccountKey(accountID("rotated")))
	twin.Data.Account.AccountId = accountID("twin")
	w.draft.Put(twin)
	// No settlement leaves one, but a holder can approve any address.
	w.draft.Put(ledger.NewData(soroban.AllowanceKey(w.tokens["USDC"], w.parties["another"].address, uptoAddress().ScAddress()),
		scval.Struct(scval.Field("amount", scval.Amount(funds)), scval.Field("live_until_ledger", scval.U32(startLedger+700))), startLedger+700))

	var questions []Question
	for i, s := range namedSettlements {
		s.nonce = cmp.Or(s.nonce, int64(i+1))
		questions = append(questions, w.uptoQuestion(s, startLedger))
	}
	random := rand.New(rand.NewPCG(402, 19))
	sequence := uint32(startLedger)
	for range randomSettlements {
		sequence += pick(random, append(slices.Repeat([]uint32{2}, 30), 800, day+1)...)
		questions = append(questions, w.uptoQuestion(w.randomSettlement(random), sequence))
	}
	return append(questions, upkeep(upto.Code, contract.Wasm)...)
}

// upkeep is deploying a contract and keeping it alive, late in the life of what Install made.
func upkeep(code stellar.WasmHash, wasm []byte) []Question {
	const live, archived = startLedger + 170*day, startLedger + 200*day
	create := func(deployer string) xdr.Operation {
		op := stellar.Deployment{Deployer: accountOf(deployer), Code: code}.Create()
		return soroban.HostOperation(op.HostFunction, op.Auth...)
	}
	address := stellar.Deployment{Deployer: accountOf("deployer"), Code: code}.Address(stellar.Testnet)
	instance := []string{ledger.Base64(stellar.InstanceKey(address))}
	both := []string{ledger.Base64(code.CodeKey()), instance[0]}
	upload := soroban.HostOperation(xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeUploadContractWasm, Wasm: &wasm})
	return []Question{
		invoke("good deployment", live, "another", create("another"), false),
		invoke("deployment is repeated", live, "deployer", create("deployer"), false),
		invoke("deployment is by a stranger", live, "stranger", create("another"), false),
		invoke("good upload of archived code", archived, "deployer", upload, false),
		{Name: "extending the instance", Ledger: live, Renew: instance, ExtendTo: 40 * day},
		{Name: "extending by 30 days", Ledger: live, Renew: both, ExtendTo: 40 * day},
		{Name: "extending what lives longer", Ledger: live, Renew: both, ExtendTo: day},
		{Name: "restoring the instance", Ledger: archived, Renew: instance},
		{Name: "restoring", Ledger: archived, Renew: both},
		{Name: "restoring what is live", Ledger: live, Renew: both},
	}
}

func (w *world) randomSettlement(random *rand.Rand) uptoSettlement {
	parties := slices.Concat(slices.Sorted(maps.Keys(w.parties)), slices.Repeat([]string{"buyer", "seller", "multisig", "wallet"}, 6))
	ceiling := pick(random, 1, 10, 11, 1+random.Int64N(xlm), xlm, funds+1)
	s := uptoSettlement{
		token: pick(random, "USDC", "USDC", "XLM", "GUARDED", "EU"), from: pick(random, parties...), to: pick(random, parties...),
		ceiling: big.NewInt(ceiling), charge: big.NewInt(pick(random, 1, ceiling, 1+random.Int64N(min(ceiling, xlm)))),
		muxed: random.IntN(4) == 0, v2: random.IntN(2) == 0, keep: true,
		// So few nonces that some are replayed.
		nonce: 1 + random.Int64N(12),
	}
	switch random.IntN(20) {
	case 0:
		s.start, s.life = pick(random, 0, 1, 2), pick(random, -61, -60, -59, 1000, 180*day-61, 180*day-60)
	case 1:
		s.charge = big.NewInt(pick(random, -1, 0, ceiling+1))
	case 2:
		s.ceiling = new(big.Int).Lsh(big.NewInt(1), 100)
		s.charge = pick(random, s.charge, s.ceiling)
	case 3, 4, 5:
		s.attack = attack(random.IntN(int(attacks)))
	}
	return s
}

func (w *world) uptoQuestion(s uptoSettlement, sequence uint32) Question {
	from := cmp.Or(s.from, "buyer")
	payer, to := w.parties[from], w.parties[cmp.Or(s.to, "seller")].address
	if s.muxed {
		to = muxed(to, 42)
	}
	signed := upto.Terms{
		Contract: uptoAddress(), Facilitator: accountOf("facilitator"), Asset: addressOf(w.tokens[cmp.Or(s.token, "USDC")]),
		From: addressOf(payer.address), To: addressOf(to), Ceiling: cmp.Or(s.ceiling, big.NewInt(usualCeiling)),
		ValidAfter: uint32(int(sequence) + s.start), Deadline: uint32(int(sequence) + 60 + s.life),
	}
	kind := stellar.CredentialsV1
	if s.v2 {
		kind = stellar.CredentialsV2
	}
	entry := signed.Authorization(kind, s.nonce)
	credentials := stellar.AddressCredentials(entry)
	switch s.attack {
	case keepAllowance:
		entry.RootInvocation.SubInvocations = entry.RootInvocation.SubInvocations[:1]
	case signatureOutlivesDeadline:
		credentials.SignatureExpirationLedger += 100
	case forgedPayer:
		payer.keys = w.parties["frozen wallet"].keys
	}
	must(0, stellar.Testnet.Sign(&entry, payer.keys...))

	// An attacker who changes the terms changes them in the payer's entry too, but cannot sign it again.
	terms, source := w.tamper(signed, s.attack)
	if s.attack != keepAllowance {
		entry.RootInvocation, credentials.Address = terms.Authorization(kind, 0).RootInvocation, terms.From.ScAddress()
	}
	charge := cmp.Or(s.charge, big.NewInt(usualCharge))
	op := terms.Operation(entry, charge)
	auth := &op.Body.InvokeHostFunctionOp.Auth
	facilitatorSigns := func(amount *big.Int) {
		consent := soroban.Authorization{Address: terms.Facilitator.ScAddress(), Call: terms.Call(amount), Nonce: s.nonce, Expiry: sequence + 60}
		(*auth)[1], source = consent.Sign(passphrase, key("facilitator")), "stranger"
	}
	switch s.attack {
	case strangerSettles:
		source = "stranger"
	case payerSettles:
		source = from
	case noFacilitatorEntry:
		*auth = (*auth)[:1]
	case noPayerEntry:
		*auth = (*auth)[1:]
	case facilitatorSignsApart:
		facilitatorSigns(charge)
	case facilitatorSignedLess:
		facilitatorSigns(big.NewInt(-7))
	case approveAlone:
		entry.RootInvocation = entry.RootInvocation.SubInvocations[0]
		op = soroban.Operation(*entry.RootInvocation.Function.ContractFn, entry)
	case takeAllowance:
		call := xdr.InvokeContractArgs{ContractAddress: terms.Asset.ScAddress(), FunctionName: "transfer_from",
			Args: []xdr.ScVal{terms.Contract.ScVal(), terms.From.ScVal(), terms.To.Base().ScVal(), scval.Amount(1)}}
		op = soroban.Operation(call, xdr.SorobanAuthorizationEntry{RootInvocation: stellar.Authorized(call)})
	}
	question := invoke(s.name, sequence, source, op, s.keep)
	question.RecordV2 = s.v2
	return question
}

// tamper returns the terms as an attack changes them, and who sends the operation.
func (w *world) tamper(terms upto.Terms, a attack) (upto.Terms, string) {
	switch a {
	case swapToken:
		other := addressOf(w.tokens["EU"])
		if terms.Asset == other {
			other = addressOf(w.tokens["USDC"])
		}
		terms.Asset = other
	case swapRecipient:
		terms.To = terms.Facilitator
	case swapMuxedID:
		terms.To = stellar.MuxedAddress(terms.To.Key(), 43)
	case swapPayer:
		terms.From = accountOf("twin")
	case raiseCeiling:
		terms.Ceiling = new(big.Int).Lsh(terms.Ceiling, 1)
	case startEarlier:
		terms.ValidAfter = 0
	case endLater:
		terms.Deadline++
	case swapFacilitator:
		terms.Facilitator = accountOf("stranger")
		return terms, "stranger"
	}
	return terms, "facilitator"
}
