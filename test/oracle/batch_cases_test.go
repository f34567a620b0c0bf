package oracle

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/batch/contract"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	randomChannelCalls = 400
	usualDeposit       = 1000
	// delayLedgers is every channel's withdrawal delay.
	delayLedgers = 20
)

// A channelCall describes a case. By default it is on a channel in USDC from the buyer to the seller, and honest.
// Cases are built with sdk/channel, so the host judges that too.
type channelCall struct {
	name, function  string
	token, from, to string
	// salts choose the channels. Only a claim has more than one.
	salts []byte
	// amount is a deposit, or what a claim or a refund adds to each channel's total. A voucher is for 5 more.
	amount int64
	by     string // who authorizes it, if not the payer or the facilitator
	wait   uint32 // ledgers since the last case
	trick  trick
	keep   bool
	// failure is how the real host's error must begin, or "" for a success.
	failure string
}

// A trick is what someone does to a good call.
type trick int

const (
	fair trick = iota
	claimPastVoucher
	raiseVoucher
	signByStranger
	signForOtherChannel
	signForOtherContract
	signForOtherNetwork
	signBeforeClosing
	signForOtherPurpose
	redirectPayout
	misstateTotal
	swapClaimsAfterSigning
	mixReceivers
	omitAuthorization
	tricks
	delayForever
)

const (
	badVoucher   = "Error(Crypto, InvalidInput)"
	notPermitted = "Error(Auth, InvalidAction)"
)

func refusedWith(code int) string { return "Error(Contract, #" + strconv.Itoa(code) + ")" }

func upTo(count byte) (salts []byte) {
	for salt := range count {
		salts = append(salts, 100+salt)
	}
	return salts
}

// In order: the life of one channel, with what may not be done at each stage.
var namedChannelCalls = []channelCall{
	{name: "deposit of nothing", function: "deposit", failure: refusedWith(101)},
	{name: "deposit is negative", function: "deposit", amount: -1, failure: refusedWith(101)},
	{name: "deposit is more than the payer has", function: "deposit", amount: funds + 1, failure: refusedWith(10)},
	{name: "deposit without the payer", function: "deposit", amount: 1, by: "facilitator", failure: notPermitted},
	{name: "delay is too long", function: "deposit", amount: 1, trick: delayForever, failure: refusedWith(102)},
	{name: "claim of a channel that was never opened", function: "claim", amount: 1, failure: refusedWith(101)},
	{name: "withdrawal of nothing", function: "initiate_withdraw", failure: refusedWith(107)},
	{name: "first opening in a token", function: "deposit", salts: []byte{1}, amount: usualDeposit, keep: true},
	{name: "opening", function: "deposit", amount: usualDeposit, keep: true},
	{name: "top-up", function: "deposit", amount: usualDeposit, keep: true},
	{name: "opening by a smart account", function: "deposit", from: "wallet", amount: usualDeposit, keep: true},
	{name: "opening to another seller", function: "deposit", to: "another", amount: usualDeposit, keep: true},

	{name: "claim", function: "claim", amount: 100, keep: true},
	{name: "claim by the seller alone", function: "claim", amount: 100, by: "seller"},
	{name: "claim from a smart account", function: "claim", from: "wallet", amount: 100},
	{name: "claim of the whole balance", function: "claim", amount: 2*usualDeposit - 100},
	{name: "claim takes another channel's escrow", function: "claim", amount: 2*usualDeposit - 99, failure: refusedWith(101)},
	{name: "claim is replayed", function: "claim", failure: refusedWith(101)},
	{name: "claim goes backwards", function: "claim", amount: -1, failure: refusedWith(101)},
	{name: "claim names a channel twice", function: "claim", salts: []byte{0, 0}, amount: 1, failure: refusedWith(101)},
	{name: "claim of no channels", function: "claim", salts: []byte{}, failure: "Error(Object, IndexBounds)"},
	{name: "claim by a stranger", function: "claim", amount: 1, by: "another", failure: refusedWith(103)},
	{name: "claim by the payer", function: "claim", amount: 1, by: "buyer", failure: refusedWith(103)},
	{name: "claim is past its voucher", function: "claim", amount: 1, trick: claimPastVoucher, failure: refusedWith(101)},
	{name: "voucher is raised", function: "claim", amount: 1, trick: raiseVoucher, failure: badVoucher},
	{name: "voucher is a stranger's", function: "claim", amount: 1, trick: signByStranger, failure: badVoucher},
	{name: "voucher is for another channel", function: "claim", amount: 1, trick: signForOtherChannel, failure: badVoucher},
	{name: "voucher is for another contract", function: "claim", amount: 1, trick: signForOtherContract, failure: badVoucher},
	{name: "voucher is for another network", function: "claim", amount: 1, trick: signForOtherNetwork, failure: badVoucher},
	{name: "refund voucher is used to claim", function: "claim", amount: 1, trick: signForOtherPurpose, failure: badVoucher},
	{name: "facilitator pays itself", function: "claim", amount: 1, trick: redirectPayout, failure: refusedWith(101)},
	{name: "claim's total is misstated", function: "claim", amount: 1, trick: misstateTotal, failure: refusedWith(105)},
	{name: "claims are swapped after signing", function: "claim", amount: 1, trick: swapClaimsAfterSigning, failure: notPermitted},
	{name: "claims pay one seller from another's channel", function: "claim", amount: 1, trick: mixReceivers, failure: refusedWith(104)},
	{name: "claim is not authorized", function: "claim", amount: 1, trick: omitAuthorization, failure: notPermitted},

	{name: "call's voucher is used to close", function: "refund", trick: signForOtherPurpose, failure: badVoucher},
	{name: "refund by the payer alone", function: "refund", by: "buyer", failure: refusedWith(103)},
	{name: "refund is not authorized", function: "refund", trick: omitAuthorization, failure: notPermitted},
	{name: "refund pays more than was signed", function: "refund", amount: 1, trick: claimPastVoucher, failure: refusedWith(101)},
	{name: "refund's total is misstated", function: "refund", amount: 1, trick: misstateTotal, failure: refusedWith(105)},
	{name: "refund with nothing owed", function: "refund"},
	{name: "refund", function: "refund", amount: 50, keep: true},
	{name: "reopening", function: "deposit", amount: usualDeposit, keep: true},
	{name: "voucher is from before the channel closed", function: "claim", amount: 1, trick: signBeforeClosing, failure: badVoucher},
	{name: "refund is replayed", function: "refund", trick: signBeforeClosing, failure: badVoucher},

	{name: "withdrawal was never started", function: "finalize_withdraw", failure: refusedWith(107)},
	{name: "withdrawal is started by the facilitator", function: "initiate_withdraw", by: "facilitator", failure: notPermitted},
	{name: "withdrawal starts", function: "initiate_withdraw", keep: true},
	{name: "withdrawal is started again", function: "initiate_withdraw", failure: refusedWith(106)},
	{name: "deposit during a withdrawal", function: "deposit", amount: 1, failure: refusedWith(106)},
	{name: "refund during a withdrawal", function: "refund", amount: 1},
	{name: "withdrawal is a ledger early", function: "finalize_withdraw", wait: delayLedgers, failure: refusedWith(107)},
	{name: "claim during a withdrawal", function: "claim", amount: 10, keep: true},
	{name: "withdrawal is finished by the facilitator", function: "finalize_withdraw", wait: 1, by: "facilitator", failure: notPermitted},
	{name: "withdrawal", function: "finalize_withdraw", keep: true},
	{name: "voucher is from before the withdrawal", function: "claim", amount: 1, trick: signBeforeClosing, failure: refusedWith(101)},
}

// After the random cases, since they take the ledger far ahead.
var lateChannelCalls = []channelCall{
	{name: "withdrawal from an archived channel starts", function: "initiate_withdraw", salts: []byte{1}, wait: 10 * day, keep: true},
	{name: "withdrawal from a restored channel", function: "finalize_withdraw", salts: []byte{1}, wait: delayLedgers + 1, keep: true},
}

func channelsAddress() stellar.Address {
	return channel.Address(stellar.Testnet, accountOf("deployer"))
}

// A channelSeries builds each case on what the sandbox made of those before it, so that most of them make sense.
type channelSeries struct {
	*world
	state     *ledger.Draft
	sequence  uint32
	questions []Question
}

func (w *world) batchQuestions() []Question {
	w.host.Install(w.draft, scval.Account(accountID("deployer")), contract.Wasm)
	w.draft.Put(ledger.NewAccount(accountID("facilitator"), funds, startLedger))
	w.parties["facilitator"] = party{scval.Account(accountID("facilitator")), []*keypair.Full{key("facilitator")}}
	s := &channelSeries{world: w, state: w.draft.Nested(), sequence: startLedger}
	for _, c := range namedChannelCalls {
		s.add(c)
	}
	for _, salt := range upTo(channel.MaxClaims) {
		s.add(channelCall{function: "deposit", salts: []byte{salt}, amount: usualDeposit, keep: true})
	}
	s.add(channelCall{name: "claim of the most channels", function: "claim", salts: upTo(channel.MaxClaims), amount: 1})

	random := rand.New(rand.NewPCG(402, 20))
	for range randomChannelCalls {
		s.add(randomChannelCall(random))
	}
	for _, c := range lateChannelCalls {
		s.add(c)
	}
	return append(s.questions, upkeep(channel.Code, contract.Wasm)...)
}

func randomChannelCall(random *rand.Rand) channelCall {
	// So few channels that each has a long life.
	c := pick(random,
		channelCall{}, channelCall{salts: []byte{2}}, channelCall{token: "XLM", from: "multisig"}, channelCall{from: "wallet", to: "empty wallet"},
		channelCall{token: "Wasm", from: "chatty wallet"},
		channelCall{token: pick(random, "USDC", "GUARDED"), from: pick(random, "buyer", "frozen", "trader", "refusing wallet"), to: pick(random, "full", "frozen", "no trustline")})
	c.function = pick(random, "deposit", "deposit", "deposit", "claim", "claim", "claim", "claim", "refund", "initiate_withdraw", "finalize_withdraw")
	c.amount, c.keep = pick(random, 1, 1+random.Int64N(100), 1+random.Int64N(100), usualDeposit), true
	c.wait = pick(random, append(slices.Repeat([]uint32{1, 2, 3}, 30), delayLedgers, 800, day+1)...)
	if c.function == "deposit" {
		c.amount *= 10
	}
	switch random.IntN(20) {
	case 0:
		c.amount = pick(random, int64(-1), 0, funds+1)
	case 1:
		c.by = pick(random, "buyer", "seller", "another", "facilitator")
	case 2, 3:
		c.trick = trick(random.IntN(int(tricks)))
	case 4, 5, 6:
		if c.function == "claim" {
			c.salts = []byte{0, 2, 100}
		}
	}
	return c
}

func sessionKey(payer string) channel.SessionKey { return channel.DeriveSessionKey([]byte(payer)) }

func (s *channelSeries) channelOf(c channelCall, salt byte) channel.Channel {
	from := cmp.Or(c.from, "buyer")
	config := channel.Config{
		Payer: addressOf(s.parties[from].address), PayerAuthorizer: sessionKey(from).Address(),
		Receiver: addressOf(s.parties[cmp.Or(c.to, "seller")].address), ReceiverAuthorizer: accountOf("facilitator"),
		Token: addressOf(s.tokens[cmp.Or(c.token, "USDC")]), WithdrawDelay: delayLedgers * 5, Salt: channel.Salt{salt},
	}
	if c.trick == delayForever {
		config.WithdrawDelay = uint32(channel.MaxWithdrawDelay.Seconds()) + 1
	}
	return channel.New(stellar.Testnet, channelsAddress(), config)
}

func (s *channelSeries) claim(c channelCall, salt byte) channel.Claim {
	ch := s.channelOf(c, salt)
	var state channel.State
	if entry := s.state.Get(ledger.IDOf(ch.Key())); entry != nil {
		state, _ = channel.StateIn(entry.Data.ContractData.Val)
	}
	total := state.TotalClaimed.Add(channel.Units(c.amount))
	v := channel.Voucher{ChannelID: ch.ID, RefundNonce: state.RefundNonce, MaxClaimable: total.Add(channel.Units(5))}
	binary.BigEndian.PutUint32(v.CallID[:], s.sequence)
	if (c.function == "claim") != (c.trick == signForOtherPurpose) {
		v.CallID[31] = 1 // a ceiling
	}
	signer := sessionKey(cmp.Or(c.from, "buyer"))
	switch c.trick {
	case claimPastVoucher:
		total = v.MaxClaimable.Add(channel.Units(1))
	case signByStranger:
		signer = sessionKey("stranger")
	case signForOtherChannel:
		v.ChannelID = s.channelOf(c, salt+1).ID
	case signForOtherContract:
		v.ChannelID = channel.New(stellar.Testnet, stellar.ContractAddress(sha256.Sum256(nil)), ch.Config).ID
	case signForOtherNetwork:
		v.ChannelID = channel.New(stellar.Pubnet, ch.Contract, ch.Config).ID
	case signBeforeClosing:
		v.RefundNonce--
	case redirectPayout:
		ch.Receiver = ch.ReceiverAuthorizer
	}
	if v = signer.Sign(v); c.trick == raiseVoucher {
		v.MaxClaimable = v.MaxClaimable.Add(channel.Units(1))
	}
	return channel.Claim{Config: ch.Config, Voucher: v, TotalClaimed: total}
}

// call returns a case's call, and who signs for it.
func (s *channelSeries) call(c channelCall) (_ channel.Call, by string) {
	if c.salts == nil {
		c.salts = []byte{0}
	}
	payer, amount := cmp.Or(c.by, c.from, "buyer"), channel.Units(c.amount)
	switch c.function {
	case "deposit":
		return s.channelOf(c, c.salts[0]).Deposit(amount), payer
	case "initiate_withdraw":
		return s.channelOf(c, c.salts[0]).InitiateWithdraw(), payer
	case "finalize_withdraw":
		return s.channelOf(c, c.salts[0]).FinalizeWithdraw(), payer
	}

	var claims []channel.Claim
	for _, salt := range c.salts {
		claims = append(claims, s.claim(c, salt))
	}
	if c.trick == mixReceivers && c.function == "claim" {
		claims = append(claims, s.claim(channelCall{function: "claim", to: "another", amount: c.amount}, 0))
	}
	if amount = channel.Units(c.amount * int64(len(claims))); c.trick == misstateTotal {
		amount = amount.Add(channel.Units(1))
	}
	by = cmp.Or(c.by, "facilitator")
	caller := addressOf(s.parties[by].address)
	if c.function == "refund" {
		return channel.Refund(channelsAddress(), caller, claims[0], amount), by
	}
	call := channel.Redeem(channelsAddress(), caller, claims, amount)
	if c.trick == swapClaimsAfterSigning {
		call.Tree = channel.Redeem(channelsAddress(), caller, []channel.Claim{s.claim(c, 1)}, amount).Tree
	}
	return call, by
}

func (s *channelSeries) add(c channelCall) {
	s.sequence += c.wait
	call, by := s.call(c)
	call.Signer = addressOf(s.parties[by].address)
	auth := []xdr.SorobanAuthorizationEntry{call.Authorization(stellar.CredentialsV1, int64(len(s.questions)+1), s.sequence+12)}
	if must(0, stellar.Testnet.Sign(&auth[0], s.parties[by].keys...)); c.trick == omitAuthorization {
		auth = nil
	}
	op := soroban.Operation(call.Args, auth...)
	question := Question{Name: c.name, Ledger: s.sequence, Operation: ledger.Base64(op.Body.InvokeHostFunctionOp), Keep: c.keep}
	s.questions = append(s.questions, question)

	invocation := soroban.Invocation{Operation: op.Body, Source: question.source()}
	if simulation := s.host.Simulate(s.state, s.sequence, closeTime(s.sequence), invocation); simulation.Failure == nil {
		(&world{host: s.host, draft: s.state}).apply(Case{Question: question}, invocation, &simulation.Data)
	}
}
