package faults

import (
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// A claim is what a payer can spend once.
type claim struct {
	payer string
	nonce int64
}

// An authorization is one signed entry, byte for byte.
type authorization struct {
	claim
	digest [32]byte
}

// authorizationOf is zero for a classic transaction.
func authorizationOf(envelope xdr.TransactionEnvelope) authorization {
	op := envelope.Operations()[0].Body.InvokeHostFunctionOp
	if op == nil {
		return authorization{}
	}
	return authorizationIn(op.Auth[0])
}

func authorizationIn(entry xdr.SorobanAuthorizationEntry) authorization {
	signed := soroban.Credentials(entry.Credentials)
	return authorization{claim{scval.Text(scval.Address(signed.Address)), int64(signed.Nonce)}, sha256.Sum256(ledger.Encode(&entry))}
}

// A payment is one signed authorization, and all that is known of it.
type payment struct {
	// These are set before the first call.
	scenario string
	id       authorization
	request  x402.Request
	expiry   uint32
	// amount is what the seller charges. Under upto the payment has a meter too.
	amount int64
	meter  *meter
	// caller is who its seller is to the facilitator. See identify.
	caller string
	// key is its seller's Idempotency-Key, if it has one.
	key       string
	unpayable bool
	onSent    func(xdr.TransactionEnvelope)
	// sendFault strikes every attempt to send it.
	sendFault sandbox.Fault

	// These are guarded by the chain.
	sentAt time.Time
	// sentAfter is how many payments had been sent before it.
	sentAfter int
	answers   []answer
}

// An answer is one call to /settle. With an error, the caller heard nothing.
type answer struct {
	x402.SettleResponse
	err          error
	key          string
	began, ended time.Time
	// ledger is the latest when the call ended.
	ledger uint32
}

// isFinal reports whether the answer states how a sent payment ended.
func (a answer) isFinal() bool {
	return a.err == nil && a.Transaction != "" && a.ErrorReason != x402.CodePending
}

// isRefusal reports whether the answer says that nothing was sent.
func (a answer) isRefusal() bool { return a.err == nil && !a.Success && a.Transaction == "" }

// An inclusion is a transaction on the ledger that carries an authorization.
type inclusion struct {
	authorization
	hash, innerHash       string
	ledger                uint32
	closedAt              time.Time
	successful, sponsored bool
	// lackedRent is set if it failed because its refundable fee was too low.
	lackedRent bool
	feeOffered int64
	// paid is the amount of its last transfer, which is the one to the recipient.
	paid int64
}

// The chain is the evidence: what was offered, sent, included and answered.
type chain struct {
	sponsor    string
	feeCeiling int64

	mu         sync.Mutex
	payments   map[authorization]*payment
	inclusions map[claim][]inclusion
	succeeded  map[string]uint32 // the ledger of each successful transaction
	sources    map[string]bool
	failovers  []failover
	sent       int
}

func newChain(sponsor string, feeCeiling int64) *chain {
	return &chain{
		sponsor: sponsor, feeCeiling: feeCeiling, payments: map[authorization]*payment{},
		inclusions: map[claim][]inclusion{}, succeeded: map[string]uint32{}, sources: map[string]bool{},
	}
}

func (c *chain) add(p *payment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.payments[p.id] = p
}

func (c *chain) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.payments)
}

func (c *chain) countSent() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sent
}

func (c *chain) all() []*payment {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.payments))
}

func (c *chain) note(p *payment, a answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.answers = append(p.answers, a)
}

// markSent notes that a node has seen a transaction, whatever it then did with it.
func (c *chain) markSent(envelope xdr.TransactionEnvelope) (p *payment, first bool) {
	id := authorizationOf(envelope)
	c.mu.Lock()
	defer c.mu.Unlock()
	if p = c.payments[id]; p != nil && p.sentAt.IsZero() {
		p.sentAt, p.sentAfter, first = time.Now(), c.sent, true
		c.sent++
	}
	return p, first
}

func (c *chain) read(transactions []sandbox.Transaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tx := range transactions {
		in := inclusion{
			authorization: authorizationOf(tx.Envelope), hash: tx.Hash, innerHash: tx.InnerHash, ledger: tx.Ledger.Sequence, closedAt: tx.Ledger.ClosedAt,
			successful: tx.Successful, sponsored: tx.FeeSource == c.sponsor, feeOffered: int64(tx.Envelope.Fee()),
		}
		if in.authorization == (authorization{}) {
			continue
		}
		if results, _ := tx.Result.OperationResults(); len(results) > 0 && results[0].Tr != nil {
			in.lackedRent = results[0].Tr.InvokeHostFunctionResult.Code == xdr.InvokeHostFunctionResultCodeInvokeHostFunctionInsufficientRefundableFee
		}
		for _, event := range tx.Events {
			if transfer, ok := landing.TransferIn(event); ok {
				in.paid = transfer.Amount.Int64()
			}
		}
		if tx.Envelope.IsFeeBump() {
			in.feeOffered = tx.Envelope.FeeBumpFee()
		}
		if in.successful {
			c.succeeded[in.hash] = in.ledger
		}
		if in.sponsored {
			c.sources[tx.Envelope.SourceAccount().ToAccountId().Address()] = true
		}
		c.inclusions[in.claim] = append(c.inclusions[in.claim], in)
	}
}

func (c *chain) hadSucceeded(hash string, byLedger uint32) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	sequence, ok := c.succeeded[hash]
	return ok && sequence <= byLedger
}

// channels are the channel accounts that the sponsor has been seen to send through.
func (c *chain) channels() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.sources))
}

// offered is the most that the sponsor's payments could have cost it.
func (c *chain) offered() (stroops int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, inclusions := range c.inclusions {
		for _, in := range inclusions {
			if in.sponsored {
				stroops += in.feeOffered
			}
		}
	}
	return stroops
}

// A history is a payment with the ledger's account of its nonce.
type history struct {
	payment
	inclusions []inclusion
	failovers  []failover
	feeCeiling int64
	// spent is the transaction that used the nonce. landed is the same one, if it carried this very authorization.
	spent, landed *inclusion
}

func (c *chain) history(p *payment) history {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := history{payment: *p, inclusions: c.inclusions[p.id.claim], failovers: c.failovers, feeCeiling: c.feeCeiling}
	for i, in := range h.inclusions {
		if in.successful {
			h.spent = &h.inclusions[i]
		}
	}
	if h.spent != nil && h.spent.authorization == p.id {
		h.landed = h.spent
	}
	return h
}

// canLandAfter reports whether the authorization was still usable once a ledger had closed.
func (h history) canLandAfter(sequence uint32) bool {
	return sequence < h.expiry && (h.spent == nil || h.spent.ledger > sequence)
}

// isOpen reports whether a payment may be on record and is undecided.
func (c *chain) isOpen(p *payment, latest uint32) bool {
	h := c.history(p)
	refused := h.sentAt.IsZero() && !slices.ContainsFunc(h.answers, func(a answer) bool { return !a.isRefusal() })
	// The margin is for a ledger that has closed and is not yet read.
	return !refused && h.canLandAfter(latest-1)
}

func (c *chain) isOwedAnswer(p *payment) bool {
	h := c.history(p)
	taken := !h.sentAt.IsZero() || slices.ContainsFunc(h.answers, func(a answer) bool { return a.Transaction != "" })
	return taken && !slices.ContainsFunc(h.answers, func(a answer) bool { return a.isFinal() && a.ErrorReason != x402.CodeAlreadySettled })
}
