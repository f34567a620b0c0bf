package faults

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

// A party is who calls the facilitator, and with which Idempotency-Key, if any.
type party struct{ caller, key string }

// A voucherCall is one voucher, and all that is known of it.
type voucherCall struct {
	channel.Payload
	terms   x402.Requirements
	ceiling int64 // zero for a refund

	mu sync.Mutex
	// These are what the buyer hears.
	refused    bool
	correction channel.Correction
	receipt    *channel.Receipt
	// verifiedAt is when the /verify that admitted it began.
	verifiedAt time.Time
	answers    []voucherAnswer
}

// A voucherAnswer is one call to /settle.
type voucherAnswer struct {
	answer
	charge int64
	// undercuts is set if the buyer itself asked, for less than the ceiling.
	undercuts bool
}

// isUnknown reports whether the caller cannot tell if its charge was made.
func (a answer) isUnknown() bool {
	return a.err != nil || a.ErrorReason == x402.CodePending || a.ErrorReason == x402.CodeUnexpectedSettle
}

func (c *voucherCall) request(payload channel.Payload, amount int64) x402.Request {
	required := c.terms
	required.Amount = channel.Units(amount).String()
	return x402.Request{Version: x402.Version, Requirements: required, Payload: x402.Payload{
		Version: x402.Version, Accepted: c.terms, Payload: payload.JSON(), Resource: goodResource,
	}}
}

// serve is a stateless seller's handling of one call.
func (b *channelBuyer) serve(c *voucherCall, random *rand.Rand) {
	seller, payload := party{b.caller, pick(random, "", newKey(random))}, c.Payload
	if random.IntN(10) == 0 {
		b.settleUntilKnown(c, seller, payload, c.ceiling, random) // It never verifies.
		return
	}
	began := time.Now()
	verdict, err := b.anyReplica(random, seller.caller).VerifyWithKey(b.t.Context(), c.request(payload, c.ceiling), seller.key)
	if !verdict.IsValid {
		c.refused, c.correction = err == nil, decode[channel.Correction](verdict.Extra)
		return
	}
	c.verifiedAt, payload.PendingID = began, decode[channel.Verified](verdict.Extra).PendingID
	charge, copies := pick(random, c.ceiling, random.Int64N(c.ceiling+1)), 1
	switch random.IntN(20) {
	case 0:
		copies = 0 // It dies while it works.
	case 1, 2:
		payload.Cancel, charge = true, 0
	case 3, 4:
		copies = 2 + random.IntN(4)
	case 5, 6:
		undercut := c.Payload
		undercut.Cancel = random.IntN(2) == 0
		b.settleVoucher(c, party{buyerAddress, buyerKey}, undercut, 0, random)
	case 7, 8:
		b.pause(b.t.Context(), random, 10)
	}
	var callers sync.WaitGroup
	for range copies {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		callers.Go(func() { b.settleUntilKnown(c, seller, payload, charge, random) })
	}
	callers.Wait()
}

// replay has the buyer show an old voucher again, to a seller that does not verify.
func (b *channelBuyer) replay(c *voucherCall) {
	b.settleVoucher(c, party{b.caller, newKey(b.random)}, c.Payload, c.ceiling, b.random)
}

func (b *channelBuyer) settleUntilKnown(c *voucherCall, who party, payload channel.Payload, charge int64, random *rand.Rand) {
	for range 8 {
		if !b.settleVoucher(c, who, payload, charge, random).isUnknown() {
			return
		}
		b.pause(b.t.Context(), random, 2)
	}
}

// settleVoucher asks one replica once, and notes what it said.
func (b *channelBuyer) settleVoucher(c *voucherCall, who party, payload channel.Payload, charge int64, random *rand.Rand) answer {
	a := answer{key: who.key, began: time.Now()}
	a.SettleResponse, _, a.err = b.anyReplica(random, who.caller).Settle(b.t.Context(), c.request(payload, charge), who.key)
	a.ledger, a.ended = b.network.Latest().Sequence, time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers = append(c.answers, voucherAnswer{a, charge, who.caller == buyerAddress})
	if a.Success {
		c.receipt = new(decode[channel.Receipt](a.Extra))
	} else {
		c.correction = decode[channel.Correction](a.Extra)
	}
	return a
}
