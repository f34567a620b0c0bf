package facilitator

import (
	"context"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// Each payment takes two keys of one getLedgerEntries call: its nonce and its channel account.
	paymentsPerCall        = (stellarrpc.MaxKeys - 1) / 2
	concurrentExaminations = 32
)

// A snapshot is a payment's nonce and channel account at the close of one and the same ledger.
type snapshot struct {
	nonce   landing.Nonce
	channel *stellarrpc.Entry // nil if the account is gone, or none is leased
}

// examineAll takes each payment one step: it observes the chain, decides, and acts.
func (t *tracker) examineAll(ctx context.Context, ledger uint32, payments []*inFlight) {
	var group errgroup.Group
	group.SetLimit(concurrentExaminations)
	for some := range slices.Chunk(payments, paymentsPerCall) {
		snapshots, err := t.readSnapshots(ctx, ledger, some)
		if err != nil {
			t.endCheck(ctx, ledger, err, some...)
			continue
		}
		for i, p := range some {
			group.Go(func() error {
				t.endCheck(ctx, ledger, t.examine(ctx, p, snapshots[i]), p)
				return nil
			})
		}
	}
	_ = group.Wait() // endCheck has had the errors.
}

func (t *tracker) readSnapshots(ctx context.Context, ledger uint32, payments []*inFlight) ([]snapshot, error) {
	var authorizations []landing.Authorization
	var keys []xdr.LedgerKey
	for _, p := range payments {
		authorizations = append(authorizations, p.authorization)
		if p.Channel != nil {
			keys = append(keys, stellarrpc.AccountKey(stellar.MustAddress(p.Channel.Address)))
		}
	}
	nonces, accounts, err := t.finder.ReadNonces(ctx, ledger, authorizations, keys...)
	if err != nil {
		return nil, err
	}
	snapshots := make([]snapshot, len(payments))
	for i, p := range payments {
		snapshots[i].nonce = nonces[i]
		if p.Channel != nil {
			snapshots[i].channel, accounts = accounts[0], accounts[1:]
		}
	}
	return snapshots, nil
}

func (t *tracker) examine(ctx context.Context, p *inFlight, seen snapshot) error {
	o, applied, err := t.observe(ctx, p, seen)
	if err != nil {
		return err
	}
	ledger, sequence := seen.nonce.Ledger, seen.channel.Sequence()
	forTransaction, forPayment := decide(o)
	// The transaction comes first, so that its channel account need not wait for a proof that is slow to find.
	switch forTransaction {
	case wait:
	case resend:
		err = t.resend(ctx, p, ledger)
	case move:
		_, err = t.move(ctx, p, ledger, sequence, 0)
	case reprice:
		var replaced bool
		if replaced, err = t.reprice(ctx, p, ledger, sequence); !replaced && err == nil {
			err = t.abandon(ctx, p, t.causeOf(ctx, p, applied), sequence)
		}
	case release:
		err = t.store.Release(ctx, p.OpenPayment, sequence)
		retry.Wake(t.released)
	case abandonFailed:
		err = t.abandon(ctx, p, t.causeOf(ctx, p, applied), sequence)
	case abandonRejected:
		// It cost no fee, so nobody is blamed.
		reason := "The network refused the transaction with " + stellarrpc.ResultName(p.lastSend.code) + "."
		err = t.abandon(ctx, p, store.Cause{Code: x402.CodeSubmissionFailed, Reason: reason}, sequence)
	case abandonExpired:
		err = t.abandon(ctx, p, causeExpired, sequence)
	}
	if err != nil || forPayment == leave {
		return err
	}
	return t.resolve(ctx, p, seen.nonce)
}

// observe also returns our transaction, if it had to be looked up and is on the chain.
func (t *tracker) observe(ctx context.Context, p *inFlight, seen snapshot) (o observation, applied *landing.Transaction, err error) {
	ledger := seen.nonce.Ledger
	o = observation{
		decided: !p.isPending(), nonceSpent: seen.nonce.Spent, expired: ledger >= p.ExpirationLedger,
		lastLedgerPassed: ledger >= lastValidLedger(p.ExpirationLedger, p.Transaction.FirstSignedLedger),
		sequenceUsed:     p.Channel != nil && p.isSequenceUsed(seen.channel.Sequence(), ledger),
		dropped:          !p.isPending() && ledger > p.Ledger+sponsor.DroppedLedgers,
	}
	switch {
	case p.Channel == nil:
		o.transaction = released
	case !p.isLive():
		o.transaction = abandoned
	case o.sequenceUsed && p.predatesReset(ledger):
		o.transaction = wiped
	case o.sequenceUsed && !o.nonceSpent:
		o.transaction, applied, err = t.findSequenceUser(ctx, p, seen)
	case p.lastSend.isRejected():
		o.transaction = rejected
	default:
		o.transaction = sent
	}
	return o, applied, err
}

// findSequenceUser finds out whether it was our transaction that used its sequence number, though the payment has not landed.
func (t *tracker) findSequenceUser(ctx context.Context, p *inFlight, seen snapshot) (transactionState, *landing.Transaction, error) {
	tx, history, err := t.finder.Lookup(ctx, seen.nonce.Ledger, p.Transaction.InnerHash)
	switch {
	case err != nil:
		return sent, nil, err
	case tx == nil:
	case tx.Succeeded && tx.Spends(p.authorization):
		return sent, tx, nil // The nonce will show this, or has been forgotten since.
	case tx.Underpaid && !p.Transaction.Repriced:
		return underpaid, tx, nil
	default:
		return failed, tx, nil
	}

	if p.progress.sequenceUsedBy == 0 {
		p.progress.sequenceUsedBy = seen.nonce.Ledger
		if sequence := seen.channel.Sequence(); sequence != nil && *sequence > p.Channel.Sequence && seen.channel.Modified != 0 {
			p.progress.sequenceUsedBy = min(seen.nonce.Ledger, seen.channel.Modified)
		}
	}
	switch {
	case history.Latest <= p.progress.sequenceUsedBy:
		// A node looks for a hash before it reads its latest ledger, so "not found" needs a ledger of margin.
		return sent, nil, nil
	case history.Oldest > p.SimulatedLedger+1:
		// This node's history starts too late to show that ours failed and cost its fee. Another node's may not.
		t.rpc.Rotate()
		return sent, nil, nil
	}
	return displaced, nil, nil
}

// causeOf says why our transaction, which is on the chain, did not make the payment.
func (t *tracker) causeOf(ctx context.Context, p *inFlight, tx *landing.Transaction) store.Cause {
	switch {
	case tx.Succeeded:
		return store.Cause{Code: x402.CodeUnauthorizedInvocation, Reason: "The transaction succeeded without using the payer's authorization.", Blamed: p.Payer, Hash: tx.Hash}
	case tx.Underpaid:
		return store.Cause{Code: x402.CodeTransactionFailed, Reason: "The transaction failed because rent fell due after it was priced. Nothing was paid; sign a new payment.", Hash: tx.Hash}
	}
	refusal, party := t.simulator.diagnose(ctx, p.authorization.Transfer, scheme.Failure{Diagnostics: tx.Diagnostics})
	if refusal.Code == x402.CodeSimulationFailed {
		refusal.Code = x402.CodeTransactionFailed
	}
	if slices.Contains(t.policy.Settlers, p.authorization.From) {
		// A payout may pay two parties, and the asset does not always say which of them was full.
		party = stellar.Address{}
	}
	return store.Cause{Code: refusal.Code, Reason: refusal.Reason, Blamed: party.String(), Hash: tx.Hash}
}

func (t *tracker) abandon(ctx context.Context, p *inFlight, cause store.Cause, sequence *int64) error {
	defer retry.Wake(t.released)
	return t.store.Abandon(ctx, p.OpenPayment, cause, sequence)
}
