package batch

import (
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestADepositLandsOnceAndOnlyIfItsCallIsSettled(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.newBuyer()
	r.settle(r.verify(b.call().depositing(deposit)).cancelled())
	if w.count(`payments`) != 0 {
		t.Fatal("a cancelled call made its deposit")
	}

	p := b.call().depositing(deposit).keyed("secret")
	// Its authorization lives 300 ledgers of 100 ms, which is less than the terms' 60 s.
	if left := decode[channel.Verified](t, r.tryVerify(p).Extra).ExpiresInSeconds; left < 1 || left > 30 {
		t.Errorf("the seller is given %d s", left)
	}
	r.unsettled(p.depositing(1), x402.CodeDepositTooSmall)
	first, again := r.settle(p), w.start().trySettle(p)
	if !again.Success || again.Transaction != first.Transaction || b.balance() != funds-deposit || w.sales("earned") != [2]int64{1, price} {
		t.Errorf("first %+v, then %+v; the buyer holds %d", first, again, b.balance())
	}
}

func TestADepositThatCannotLandPaysForNothing(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.newBuyer()
	p := r.verify(b.call().depositing(deposit))
	w.Mint(w.USDC(), b.key.Address(), -funds)
	<-w.NextClose()
	<-w.NextClose() // A simulation is reused for one ledger.
	r.unsettled(p, x402.CodeInsufficientFunds)
	p.Type, p.Deposit = channel.TypeVoucher, nil
	r.unsettled(p, x402.CodeExceedsBalance)

	w.seller = keypair.MustRandom()
	r.invalid(r.newBuyer().call().depositing(deposit), x402.CodeRecipientTrustlineMissing)
	if w.count(`payments`) != 0 || w.count(`channel_sales`) != 0 {
		t.Error("something was sent or charged")
	}
}

func TestACallIsChargedIfAStrangerLandsItsDeposit(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.newBuyer()
	p := r.verify(b.call().depositing(deposit).keyed("secret"))
	entry, err := p.Deposit.Entry(b.Channel)
	w.check(err)
	_, err = w.Land(stellar.CallEnvelope(b.Deposit(channel.Units(deposit)).Args, entry.XDR))
	w.check(err)
	for range 3 {
		<-w.NextClose() // A simulation is reused for one ledger.
	}
	if r.settle(p); b.balance() != funds-deposit || w.count(`payments`) != 0 || w.sales("earned") != [2]int64{1, price} {
		t.Errorf("the buyer holds %d, and the seller has earned %v", b.balance(), w.sales("earned"))
	}

	w.CloseLedgers(int(entry.Expiration-w.CloseLedger().Sequence) + 1)
	if again := r.trySettle(p); !again.Success || w.sales("earned") != [2]int64{1, price} {
		t.Errorf("once the deposit has expired, a repeat got %+v", again)
	}
}

// The payer's own contract makes a transfer that looks like a payout to the channel contract.
func TestADepositWhoseNonceIsSpentOnAnotherTransferHasFailed(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.newBuyer()
	p := r.verify(b.call().depositing(deposit))
	entry, err := p.Deposit.Entry(b.Channel)
	w.check(err)
	r.holdBack()
	answer := make(chan x402.SettleResponse, 1)
	go func() { answer <- r.trySettle(p) }()
	w.until(`payments WHERE state = 'pending'`)

	oneUnit := b.DepositTransfer(channel.Units(1))
	own := w.Deploy(func(c *soroban.Call) xdr.ScVal {
		c.RequireAuth(b.Payer.ScAddress())
		transfer := oneUnit.Call()
		return c.Invoke(transfer.ContractAddress, "transfer", transfer.Args...)
	})
	oneUnit.From = stellar.MustAddress(own)
	w.Mint(w.USDC(), own, 1)
	call := xdr.InvokeContractArgs{ContractAddress: oneUnit.From.ScAddress(), FunctionName: "run"}
	spending := soroban.Authorization{Address: b.Payer.ScAddress(), Call: call, Nonce: entry.Nonce, Expiry: entry.Expiration}
	_, err = w.Land(stellar.CallEnvelope(call, spending.Sign(w.Passphrase(), b.key)))
	w.check(err)

	w.until(`payments WHERE state <> 'pending'`)
	if got := <-answer; got.Success || w.count(`payments WHERE state = 'failed'`) != 1 || w.Balance(w.USDC(), b.Contract.String()) != 1 {
		t.Errorf("got %+v, and %d failed payments", got, w.count(`payments WHERE state = 'failed'`))
	}
}

func TestASmartAccountPaysWithASessionKey(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.newBuyer()
	account := w.NewSmartAccount(b.key.Address())
	w.Mint(w.USDC(), account, deposit)
	b.Payer = stellar.MustAddress(account)
	b.Channel = channel.New(stellar.Testnet, b.Contract, b.Config)

	r.pay(b.call().depositing(deposit))
	r.pay(b.call())
	r.pay(b.refund())
	w.untilRedeemed(2, 2*price)
	if left := w.Balance(w.USDC(), account); left != deposit-2*price {
		t.Errorf("the smart account holds %d", left)
	}
}

func TestARefundIsSentOnceAndStopsCalls(t *testing.T) {
	w, r, b := begin(t)
	short := b.refund()
	short.Voucher.MaxClaimable = channel.Units(price - 1)
	short.Voucher = b.session.Sign(short.Voucher)
	r.unsettled(short, x402.CodeCumulativeMismatch)

	refund := b.refund().keyed("secret")
	r.holdBack()
	answers := make(chan x402.SettleResponse)
	go func() { answers <- r.trySettle(refund) }()
	w.until(`payment_channels WHERE closing`)
	r.invalid(b.call(), x402.CodeChannelBusy)
	r.node.SetFaults(nil)

	first, again := <-answers, r.trySettle(refund)
	if !first.Success || !again.Success || again.Transaction != first.Transaction || again.Amount != "990000" || w.count(`payments`) != 2 {
		t.Errorf("first %+v, then %+v", first, again)
	}
	r.unsettled(refund.keyed(""), x402.CodeAlreadySettled)
	b.tally = channel.NewTally(b.onChain())
	r.invalid(b.refund(), x402.CodeNothingToRefund)
	w.untilRedeemed(1, price)
}

func TestACallThatDropsItsDepositTakesNoOtherCallsRoom(t *testing.T) {
	_, r, b := begin(t)
	b.terms.Amount = channel.Units(deposit - price).String()
	stream := r.verify(b.sign(deposit - price))
	streamTerms := b.terms

	// The buyer verifies a small call by itself, and then settles another voucher with that call's id.
	b.terms.Amount = "1"
	wedge := r.verify(b.sign(1).depositing(deposit))
	wedge.Type, wedge.Deposit, wedge.Voucher.MaxClaimable = channel.TypeVoucher, nil, channel.Units(price+1)
	wedge.Voucher = b.session.Sign(wedge.Voucher)
	r.unsettled(wedge, x402.CodeExceedsBalance)

	b.terms = streamTerms
	r.settle(stream)
}

func TestNoDepositIsSentForACallThatMustBeRefused(t *testing.T) {
	w, r, b := begin(t)
	late := r.verify(b.call().depositing(deposit))
	w.pass(61 * time.Second)
	late.refused()
	r.pay(b.refund())
	before := b.balance()
	if got := r.trySettle(late); got.ErrorReason != x402.CodeCumulativeMismatch || got.Transaction != "" || b.balance() != before {
		t.Errorf("got %+v, and %d left the buyer", got, before-b.balance())
	}
}

func TestADepositThatItsPayersWithdrawalFailsCountsAgainstThePayer(t *testing.T) {
	w, r, b := begin(t)
	p := r.verify(b.call().depositing(deposit))
	r.holdBack()
	answer := make(chan x402.SettleResponse, 1)
	go func() { answer <- r.trySettle(p) }()
	w.until(`payments WHERE state = 'pending'`)
	b.alone(b.InitiateWithdraw())
	r.node.SetFaults(nil)
	w.until(`payments WHERE failure_code IS NOT NULL AND transaction_hash IS NOT NULL`)
	if w.count(`payments WHERE blamed = $1`, b.key.Address()) != 1 {
		t.Error("the failure counts against nobody")
	}
	w.CloseLedgers(3000) // The authorization expires.
	<-answer
}
