package facilitator

import (
	"cmp"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/landing"
)

const (
	// sendWindow is the most ledgers for which our transaction is valid, and so holds
	// its channel account. It outlasts a five-minute authorization.
	sendWindow = 90
	// maxLag is twice the ledgers that a node may be behind and still call itself healthy.
	maxLag = 12
	// resetDistance is more ledgers than any two healthy nodes differ by.
	resetDistance = 20
)

// lastValidLedger is the last that can include our transaction for a payment. It is no
// later than the authorization's, so that the transaction never fails on chain for age.
func lastValidLedger(expiration, firstSigned uint32) uint32 {
	return min(expiration, firstSigned+sendWindow)
}

// An inFlight is an open payment during one check. Only that check's goroutine uses it.
type inFlight struct {
	*store.OpenPayment
	authorization landing.Authorization
	watch         *watch

	// These are copies from the watch. endCheck copies progress back.
	sweep    landing.Sweep
	lastSend sendResult // zero if this replica has no answer to the latest attempt
	progress progress
}

// progress is what earlier checks have learnt, as ledger numbers. Zero means not yet.
type progress struct {
	// swept is the ledger through which the events are known not to hold the payment's transfer.
	swept uint32
	// sequenceUsedBy is a ledger by which the channel account's sequence number had been used.
	sequenceUsedBy uint32
	// sequenceLowSince is the ledger at which a node first showed a lower sequence number than ours.
	sequenceLowSince uint32
}

func (p *inFlight) isPending() bool { return p.State == store.Pending }

// isLive reports whether our own transaction may still land the payment.
func (p *inFlight) isLive() bool {
	return p.isPending() && !p.Transaction.Abandoned && p.Channel != nil
}

// predatesReset reports whether the payment is from before a test network was reset.
func (p *inFlight) predatesReset(ledger uint32) bool {
	return ledger+resetDistance < p.Transaction.SignedLedger
}

// needsChecks is false for a payment from before a reset that has given up its channel account.
// It stays pending, since its authorization is good on the new network, perhaps for months.
func (p *inFlight) needsChecks(ledger uint32) bool {
	return p.Channel != nil || !p.predatesReset(ledger)
}

// sweptThrough is the last ledger known not to hold the transfer of the latest attempt.
func (p *inFlight) sweptThrough() uint32 { return max(p.progress.swept, p.Transaction.SignedLedger) }

// isSequenceUsed reports whether our transaction can no longer be applied, given its channel account's
// sequence number at a ledger, or nil if the account is not there.
//
// A lower number than ours, or no account before the ledger that created it, may mean only that the
// node is behind. That counts once the node has gone on for longer than any lag could explain.
func (p *inFlight) isSequenceUsed(sequence *int64, ledger uint32) bool {
	ours := p.Channel.Sequence
	createdIn := ours >> 32 // A new account's sequence number starts at its ledger's, shifted.
	if sequence != nil && *sequence >= ours || sequence == nil && int64(ledger) >= createdIn {
		p.progress.sequenceLowSince = 0
		return sequence == nil || *sequence > ours
	}
	p.progress.sequenceLowSince = cmp.Or(p.progress.sequenceLowSince, ledger)
	return p.predatesReset(ledger) || ledger >= p.progress.sequenceLowSince+maxLag
}
