package facilitator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// Each flight takes two keys of one getLedgerEntries call: its nonce and its channel.
	flightsPerCall = (stellarrpc.MaxKeys - 1) / 2
	examiners      = 32
)

// A sight is a flight's nonce and channel at the close of one and the same ledger.
type sight struct {
	landing.Nonce
	channel *stellarrpc.Entry // nil if the account is gone, or no channel is leased
}

func (t *tracker) examineAll(ctx context.Context, ledger uint32, flights []*flight) {
	var group errgroup.Group
	group.SetLimit(examiners)
	for some := range slices.Chunk(flights, flightsPerCall) {
		sights, err := t.look(ctx, ledger, some)
		if err != nil {
			t.rest(ctx, ledger, err, some...)
			continue
		}
		for i, f := range some {
			group.Go(func() error {
				t.rest(ctx, ledger, t.examine(ctx, f, sights[i]), f)
				return nil
			})
		}
	}
	_ = group.Wait() // Errors have gone to rest.
}

func (n *network) look(ctx context.Context, ledger uint32, flights []*flight) ([]sight, error) {
	var authorizations []landing.Authorization
	var keys []xdr.LedgerKey
	for _, f := range flights {
		authorizations = append(authorizations, f.Authorization)
		if f.channel != nil {
			keys = append(keys, stellarrpc.AccountKey(stellar.MustAddress(f.channel.Address)))
		}
	}
	nonces, accounts, err := n.finder.ReadNonces(ctx, ledger, authorizations, keys...)
	if err != nil {
		return nil, err
	}
	sights := make([]sight, len(flights))
	for i, f := range flights {
		sights[i].Nonce = nonces[i]
		if f.channel != nil {
			sights[i].channel, accounts = accounts[0], accounts[1:]
		}
	}
	return sights, nil
}

// examine takes one flight one step. The nonce decides the payment, and the
// channel's sequence number decides our transaction; neither implies the other.
func (t *tracker) examine(ctx context.Context, f *flight, seen sight) error {
	sequence := seen.channel.Sequence()
	spent := f.channel != nil && f.isSpent(sequence, seen.Ledger)

	switch lapsed := seen.Ledger >= f.Expiration; {
	case !f.pending:
		// Someone else landed the payment, and our copy may sit in a queue until it is dropped.
		if spent || lapsed || seen.Ledger > f.decidedIn+sponsor.DroppedLedgers {
			return t.release(ctx, f, sequence)
		}
	case seen.Spent || lapsed:
		if f.isLive() && spent && !seen.Spent {
			// It may have failed in the very last ledger, and then that is the cause to report.
			if _, _, err := t.inquire(ctx, f, seen.Ledger, sequence); err != nil {
				return err
			}
		}
		// The channel need not wait for a proof that may be slow to find.
		var err error
		if f.channel != nil && (spent || lapsed) {
			err = t.release(ctx, f, sequence)
		}
		return errors.Join(err, t.conclude(ctx, f, seen.Nonce))
	case !f.isLive():
		// Nothing more to send, but anyone can land the authorization until it lapses.
	case spent && f.predatesReset(seen.Ledger), !spent && seen.Ledger >= f.lastLedger:
		return t.abandon(ctx, f, abandonment{cause: errLapsed, sequence: sequence})
	case spent:
		return t.account(ctx, f, seen)
	case t.receiptOf(f).isHopeless():
		return t.giveUp(ctx, f, sequence)
	default:
		return t.push(ctx, f, seen.Ledger)
	}
	return nil
}

// maxLag is twice the ledgers that a node may be behind and still call itself healthy.
const maxLag = 12

// isSpent reports whether our transaction can no longer be applied, given its
// channel's sequence number at a ledger. A lower number than ours, or no account
// before the ledger that created it, may show only that the node is behind. It
// counts once the node has gone further than any lag could explain.
func (f *flight) isSpent(sequence *int64, ledger uint32) bool {
	ours := f.channel.Sequence
	if sequence != nil && *sequence >= ours || sequence == nil && int64(ledger) >= ours>>32 {
		f.watch.olderSince = 0
		return sequence == nil || *sequence > ours
	}
	f.watch.olderSince = cmp.Or(f.watch.olderSince, ledger)
	return f.predatesReset(ledger) || ledger >= f.watch.olderSince+maxLag
}

// conclude ends a payment whose nonce is spent or whose authorization has lapsed.
func (t *tracker) conclude(ctx context.Context, f *flight, nonce landing.Nonce) error {
	outcome, err := t.finder.Resolve(ctx, f.Authorization, nonce, f.submission.InnerHash)
	if err != nil {
		return err
	}
	switch outcome.Status {
	case landing.Landed:
		settlementsReconciled.WithLabelValues(t.id).Inc()
		return t.recordOne(ctx, proof{flight: f, Outcome: outcome})
	case landing.Superseded, landing.Expired:
		return t.fail(ctx, f, outcome.Ledger, outcome.Status)
	default:
		return nil
	}
}

// account finds out who used the sequence number of a payment that has not landed.
func (t *tracker) account(ctx context.Context, f *flight, seen sight) error {
	sequence := seen.channel.Sequence()
	applied, history, err := t.inquire(ctx, f, seen.Ledger, sequence)
	if applied || err != nil {
		return err
	}
	if f.watch.takenAt == 0 {
		f.watch.takenAt = seen.Ledger
		if sequence != nil && *sequence > f.channel.Sequence && seen.channel.Modified != 0 {
			f.watch.takenAt = min(seen.Ledger, seen.channel.Modified)
		}
	}
	// A node looks for a hash before it reads its latest ledger, so "not found" needs a ledger of margin.
	if history.Latest <= f.watch.takenAt {
		return nil
	}
	// A node that was started later would not know that ours had failed, and cost its fee.
	if history.Oldest > f.Since+1 {
		t.rpc.Rotate()
		return nil
	}
	_, err = t.move(ctx, f, seen.Ledger, sequence, 0)
	return err
}

// inquire looks up our own transaction. If it failed on chain, the fee is paid
// and no other is sent, unless all that it lacked was rent.
func (t *tracker) inquire(ctx context.Context, f *flight, ledger uint32, sequence *int64) (applied bool, history landing.History, err error) {
	tx, history, err := t.finder.Lookup(ctx, ledger, f.submission.InnerHash)
	if tx == nil {
		return false, history, err
	}
	if tx.Succeeded {
		if tx.Spends(f.Authorization) {
			return true, history, nil // conclude will see to it.
		}
		refusal := rules.Refuse(rules.CodeUnauthorizedInvocation, "The transaction succeeded without using the payer's authorization.")
		return true, history, t.abandon(ctx, f, abandonment{refusal, f.From, tx.Hash, sequence})
	}
	if tx.Underpaid {
		if sent, err := t.reprice(ctx, f, ledger, sequence); sent || err != nil {
			return true, history, err
		}
		return true, history, t.abandon(ctx, f, abandonment{cause: errUnderpaid, hash: tx.Hash, sequence: sequence})
	}
	refusal, party := t.diagnose(ctx, f.Transfer, rules.Failure{Diagnostics: tx.Diagnostics})
	if refusal.Code == rules.CodeSimulationFailed {
		refusal.Code = CodeTransactionFailed
	}
	return true, history, t.abandon(ctx, f, abandonment{refusal, party, tx.Hash, sequence})
}

var errUnderpaid = rules.Refuse(CodeTransactionFailed, "The transaction failed because rent fell due after it was priced. Nothing was paid; sign a new payment.")

// giveUp frees the channel of a transaction that the network will never take. That costs no fee, so nobody is blamed.
func (t *tracker) giveUp(ctx context.Context, f *flight, sequence *int64) error {
	cause := rules.Refuse(CodeSubmissionFailed, "The network refused the transaction with %s.", stellarrpc.ResultName(t.receiptOf(f).code))
	return t.abandon(ctx, f, abandonment{cause: cause, sequence: sequence})
}
