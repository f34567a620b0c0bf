package faults

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	voucherPaid     = "channel: a voucher's success"
	voucherRecalled = "channel: a success given after a lost answer"
	voucherLost     = "channel: a success that a failover may have lost"
	channelClosed   = "channel: closed"
	channelLeft     = "channel: the buyer withdrew alone"
)

// checkPaymentChannels closes every channel, and then holds the ledger's balances to what callers were told.
func (r *run) checkPaymentChannels(buyers []*channelBuyer) {
	var closing sync.WaitGroup
	for _, b := range buyers {
		closing.Go(b.closeForGood)
	}
	closing.Wait()

	earned := map[stellar.Address]int64{}
	for _, b := range buyers {
		paid := walletFunds - r.network.Balance(r.network.USDC(), b.Payer.String())
		earned[b.Receiver] += paid
		b.check(paid)
	}
	for seller, want := range earned {
		if got := r.network.Balance(r.network.USDC(), seller.String()); got != want {
			r.t.Errorf("invariant 1: a seller holds %d, and its buyers paid %d", got, want)
		}
	}
	counts := r.tally.snapshot()
	if counts[voucherPaid] < 100 || slices.ContainsFunc([]string{voucherRecalled, channelClosed, channelLeft}, func(name string) bool { return counts[name] == 0 }) {
		r.t.Error("too little happened in the payment channels for the run to prove anything")
	}
}

// closeForGood outlasts any deposit that could still land.
func (b *channelBuyer) closeForGood() {
	quiet := b.network.Latest().Sequence + 31
	for deadline := time.Now().Add(2 * time.Minute); b.network.Latest().Sequence < quiet || !b.onChain().Escrow().IsZero(); b.pause(b.t.Context(), b.random, 5) {
		if time.Now().After(deadline) {
			b.t.Errorf("a channel cannot be closed: %+v: %s", b.onChain(), b.calls[len(b.calls)-1])
			return
		}
		if !b.onChain().Escrow().IsZero() {
			b.close()
		}
	}
}

// check is given what the buyer has lost from its wallet, which the seller has gained.
func (b *channelBuyer) check(paid int64) {
	var least, most int64
	var signed channel.Amount
	for _, c := range b.calls {
		low, high := b.bounds(c)
		least, most, signed = least+low, most+high, signed.Max(c.Voucher.MaxClaimable)
		for _, violation := range b.violations(c) {
			b.t.Errorf("invariant %s: %s", violation, c)
		}
	}
	switch {
	case channel.Units(paid).Exceeds(signed):
		b.t.Errorf("invariant 1: a buyer paid %d, and signed for %s", paid, signed)
	case paid > most:
		b.t.Errorf("invariant 1: a buyer paid %d, and its seller charged %d at most: %s", paid, most, b.calls)
	case paid < least:
		b.t.Errorf("invariant 3: a seller was told of %d, and was paid %d by a buyer that withdrew %d times: %s", least, paid, b.withdrawn, b.calls)
	}
	for range b.withdrawn {
		b.tally.add(channelLeft)
	}
}

// bounds returns the least and the most that a call may have cost. They are equal if its success was heard and no
// failover touched it. A lost charge is forfeited unless it was being redeemed, and a repeat may then make it again.
func (b *channelBuyer) bounds(c *voucherCall) (least, most int64) {
	if c.ceiling == 0 {
		return 0, 0
	}
	var unheard, lost int64
	for _, a := range c.answers {
		switch {
		case !a.Success && !a.isUnknown():
		case b.chain.mayHaveLost(a.began, a.ended):
			if lost = max(lost, a.charge); a.Success {
				b.tally.add(voucherLost)
			}
		case a.Success:
			least = a.charge
		default:
			unheard = max(unheard, a.charge)
		}
	}
	return least, cmp.Or(least, unheard) + lost
}

func (b *channelBuyer) violations(c *voucherCall) (found []string) {
	var h history
	for i, a := range c.answers {
		h.answers = append(h.answers, a.answer)
		b.tally.add("answer to a " + c.Type + ": " + a.outcome())
		_, isStatus := errors.AsType[*x402.StatusError](a.err)
		switch {
		case isStatus:
			found = append(found, "3: a verdict was not HTTP 200")
		case a.Success && a.undercuts:
			found = append(found, "2: the buyer lowered its own charge")
		case a.Success:
			found = append(found, b.checkSuccess(c, a)...)
			if i > 0 && c.answers[i-1].err != nil {
				b.tally.add(voucherRecalled)
			}
		case a.ErrorReason == x402.CodeAlreadySettled && a.key != "" && !c.hasOtherCaller(a.key):
			found = append(found, "2: an Idempotency-Key was refused its own success")
		}
	}
	if c.Deposit != nil {
		found = append(found, b.checkDeposit(c, h.answers)...)
	}
	switch successes := h.successes(); {
	case successes > 1:
		found = append(found, "2: more than one caller was told of a voucher's success")
	case successes == 1 && c.ceiling == 0:
		b.tally.add(channelClosed)
	case successes == 1:
		b.tally.add(voucherPaid)
	}
	return found
}

// checkDeposit holds a deposit to the rules of any transfer: one fee, and nothing sent that every caller was refused.
func (b *channelBuyer) checkDeposit(c *voucherCall, answers []answer) []string {
	h := b.chain.history(&payment{id: authorizationIn(must(c.Deposit.Entry(b.Channel)).XDR), answers: answers})
	found := h.checkFees()
	if h.landed != nil && !slices.ContainsFunc(answers, func(a answer) bool { return a.isUnknown() || !a.isRefusal() }) {
		found = append(found, "3: a deposit was made though every caller had been refused")
	}
	return found
}

func (c *voucherCall) hasOtherCaller(key string) bool {
	return slices.ContainsFunc(c.answers, func(a voucherAnswer) bool { return a.key != key && (a.Success || a.isUnknown()) })
}

func (b *channelBuyer) checkSuccess(c *voucherCall, a voucherAnswer) (found []string) {
	receipt := decode[channel.Receipt](a.Extra)
	if receipt.CommitmentID != c.Voucher.CallID || c.ceiling > 0 && (receipt.Charged == nil || receipt.Charged.Cmp(channel.Units(a.charge)) != 0) {
		found = append(found, "3: a receipt is for another call or charge")
	}
	// A cancelled deposit is never made.
	needsTransaction := c.Type == channel.TypeRefund || c.Type == channel.TypeDeposit && a.charge > 0
	if (needsTransaction || a.Transaction != "") && !b.chain.hadSucceeded(a.Transaction, a.ledger) {
		found = append(found, "3: a deposit or a refund was stated without its transaction")
	}
	return found
}

func (c *voucherCall) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n %s up to %d, for %s in life %d, verified at %s", c.Type, c.ceiling, c.Voucher.MaxClaimable, c.Voucher.RefundNonce, c.verifiedAt.Format(time.StampMilli))
	for _, a := range c.answers {
		fmt.Fprintf(&text, "\n   %d asked at %s, key %.4q, ledger %d: %s %.8s %s", a.charge, a.began.Format(time.StampMilli), a.key, a.ledger, a.outcome(), a.Transaction, a.ErrorMessage)
	}
	return text.String()
}
