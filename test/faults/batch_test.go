package faults

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// withdrawLedgers is the withdrawal delay. It leaves room for a crash of Postgres and a few failed redemptions.
	withdrawLedgers = 200
	walletFunds     = 1_000_000_000
	maxCeiling      = 100
)

// channelSettings redeem by value and never on a schedule, so only watching the chain can beat a withdrawal.
func channelSettings() batch.Settings {
	return batch.Settings{
		WithdrawDelaySeconds: uint32((withdrawLedgers * ledgerTime).Seconds()), RedeemEverySeconds: 86_400,
		MinDeposit: "0.00001", RedeemAt: "0.0002", MaxUnredeemed: "1000",
	}
}

// A channelBuyer is one payment channel: its buyer, and the seller that serves it. It works in rounds of
// parallel calls, and touches its tally only between them.
type channelBuyer struct {
	*run
	channel.Channel
	random  *rand.Rand
	key     *keypair.Full
	session channel.SessionKey
	caller  string
	owes    channel.Tally
	// These are the evidence.
	calls     []*voucherCall
	withdrawn int
}

func (r *run) newChannelBuyer(seller *keypair.Full, random *rand.Rand) *channelBuyer {
	b := &channelBuyer{run: r, random: random, key: r.network.NewAccount(0), caller: pick(random, r.callers...)}
	b.session = channel.DeriveSessionKey([]byte(b.key.Seed()))
	payer := b.key.Address()
	if random.IntN(4) == 0 {
		payer = r.network.NewSmartAccount(payer)
	}
	r.network.Mint(r.network.USDC(), payer, walletFunds)
	b.Channel = channel.New(stellar.Testnet, r.channelContract, channel.Config{
		Payer: stellar.MustAddress(payer), PayerAuthorizer: b.session.Address(), Token: stellar.MustAddress(r.network.USDC()),
		Receiver: stellar.MustAddress(seller.Address()), ReceiverAuthorizer: r.anySettler(random), WithdrawDelay: channelSettings().WithdrawDelaySeconds,
	})
	return b
}

// live buys, and now and then closes its channel or forgets its tally. A buyer that withdraws goes on calling meanwhile.
func (b *channelBuyer) live(withdraws bool) {
	for range max(1, *payments/1000) {
		for b.onChain().Escrow().IsZero() {
			b.round()
		}
		for range 3 + b.random.IntN(10) {
			b.round()
		}
		if withdraws {
			b.withdraw()
		}
		for rounds := 0; rounds < 10 || !withdraws && (rounds < 40 || !b.chain.hasFailedOver()); rounds++ {
			switch b.round(); b.random.IntN(15) {
			case 0:
				b.close()
			case 1:
				b.owes = channel.NewTally(b.onChain())
			}
		}
	}
}

func (b *channelBuyer) onChain() (state channel.State) {
	if entry := b.network.Entry(b.Key()); entry != nil {
		state, _ = channel.StateIn(entry.Data.ContractData.Val)
	}
	return state
}

func (b *channelBuyer) authorize(call channel.Call) xdr.SorobanAuthorizationEntry {
	entry := call.Authorization(stellar.CredentialsV1, b.random.Int64(), b.network.Latest().Sequence+30)
	err := stellar.Testnet.Sign(&entry, b.key)
	return must(entry, err)
}

// withdraw leaves without the facilitator. The contract counts the delay in seconds, and this
// buyer in ledgers too, since they slow down with the replicas on a busy machine.
func (b *channelBuyer) withdraw() {
	alone := func(call channel.Call) { _, _ = b.network.Land(stellar.CallEnvelope(call.Args, b.authorize(call))) } // The chain shows whether it worked.
	for b.onChain().WithdrawRequestedAt == 0 {
		alone(b.InitiateWithdraw())
		b.round()
	}
	for end := b.network.Latest().Sequence + withdrawLedgers; b.network.Latest().Sequence < end; {
		if b.round(); b.network.Latest().Sequence > end-withdrawLedgers*3/4 {
			b.wait(b.t.Context(), 10)
		}
	}
	for b.onChain().WithdrawRequestedAt != 0 {
		alone(b.FinalizeWithdraw())
		b.wait(b.t.Context(), 2)
	}
	b.withdrawn++
}

func (b *channelBuyer) sign(ceiling int64) *voucherCall {
	extra := channel.Extra{VoucherManager: channel.ManagedByFacilitator, Terms: channel.Terms{
		FeesSponsored: true, Contract: b.Contract, ReceiverAuthorizer: b.ReceiverAuthorizer, WithdrawDelay: b.WithdrawDelay,
	}}
	c := &voucherCall{
		Payload: b.Payload(b.session.Sign(b.owes.Next(b.ID, channel.Units(ceiling), time.Now()))), ceiling: ceiling,
		terms: x402.Requirements{
			Scheme: x402.SchemeBatch, Network: stellar.Testnet.ID, Asset: b.Token.String(), PayTo: b.Receiver.String(),
			Amount: channel.Units(max(ceiling, 1)).String(), MaxTimeoutSeconds: 300, Extra: extra.JSON(),
		},
	}
	b.calls = append(b.calls, c)
	return c
}

// round makes up to four calls at once, or one with a deposit.
func (b *channelBuyer) round() {
	var calls []*voucherCall
	for range 1 + b.random.IntN(4) {
		c := b.sign(1 + b.random.Int64N(maxCeiling))
		if calls = append(calls, c); c.Voucher.MaxClaimable.Exceeds(b.onChain().Balance) {
			amount := c.Voucher.MaxClaimable.Sub(b.onChain().Balance).Max(channel.Units(maxCeiling * (5 + b.random.Int64N(30))))
			c.Payload = must(b.DepositPayload(c.Voucher, amount, b.authorize(b.Deposit(amount))))
			break
		}
	}
	var sellers sync.WaitGroup
	for _, c := range calls {
		random := rand.New(rand.NewPCG(b.random.Uint64(), 0))
		sellers.Go(func() { b.serve(c, random) })
	}
	sellers.Wait()
	b.account(calls...)
	if old := pick(b.random, b.calls...); b.random.IntN(4) == 0 && old.ceiling > 0 {
		b.replay(old)
	}
	b.pause(b.t.Context(), b.random, 3)
}

func (b *channelBuyer) close() {
	c := b.sign(0)
	b.settleUntilKnown(c, party{b.caller, pick(b.random, "", newKey(b.random))}, c.Payload, 1, b.random)
	b.account(c)
}

// account tells the tally how calls ended, and then what the chain and any corrective 402 say.
func (b *channelBuyer) account(calls ...*voucherCall) {
	for _, c := range calls {
		if c.refused {
			b.owes.Release(c.Voucher)
		} else {
			b.owes.Charge(c.Voucher, c.receipt)
		}
	}
	for _, c := range calls {
		if err := b.owes.Correct(b.Channel, b.onChain(), c.correction); err != nil {
			b.t.Errorf("a correction asked for more than the buyer had signed: %v: %s", err, c)
		}
	}
}

func decode[Value any](raw jsontext.Value) (value Value) {
	if raw == nil {
		return value
	}
	err := json.Unmarshal(raw, &value)
	return must(value, err)
}
