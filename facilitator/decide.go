package facilitator

// An observation is what is known of a payment in flight, as of the close of one ledger.
//
// The payment and our transaction for it are decided apart. The payer's nonce decides the payment,
// since anyone can land an authorization. The channel account's sequence number decides our transaction.
type observation struct {
	decided    bool // the payment is settled or failed, and only its channel account is left to release
	nonceSpent bool
	expired    bool // no later ledger can include the authorization

	transaction transactionState
	// lastLedgerPassed is set if no later ledger can include our transaction.
	lastLedgerPassed bool
	// sequenceUsed is set if the channel account's sequence number is no longer the one that our transaction needs.
	sequenceUsed bool
	// dropped is set if the payment was decided so long ago that no node still queues our transaction.
	dropped bool
}

// A transactionState is what has become of our transaction.
type transactionState int

const (
	released  transactionState = iota // there is none, or it has given up its channel account
	abandoned                         // we have given it up, and it still holds a channel account
	sent                              // nothing more is known
	rejected                          // a node has refused it for a reason that cannot change
	failed                            // it is on the chain, and did not make the payment
	underpaid                         // it failed on chain because rent fell due, for the first time
	displaced                         // some other transaction used its sequence number
	wiped                             // it was signed before a test network was reset
)

// A transactionStep is what to do next with our transaction.
type transactionStep int

const (
	wait          transactionStep = iota
	resend                        // with a higher bid, if it has waited long
	move                          // sign it again on a free channel account
	reprice                       // simulate it again, and move it with the fee that it now needs
	release                       // free its channel account
	abandonFailed                 // these three also store why it ended
	abandonRejected
	abandonExpired
)

// A paymentStep is what to do next with the payment.
type paymentStep int

const (
	leave       paymentStep = iota // as it is: pending, or decided already
	findSpender                    // and let the scheme judge that transaction
	proveExpiry                    // show that nobody spent the nonce in time, and fail the payment
)

// decide is the table in docs/payments.md, "How settlement works".
func decide(o observation) (transactionStep, paymentStep) {
	return nextForTransaction(o), nextForPayment(o)
}

func nextForPayment(o observation) paymentStep {
	switch {
	case o.decided:
		return leave
	case o.nonceSpent:
		return findSpender
	case o.expired:
		return proveExpiry
	}
	return leave
}

func nextForTransaction(o observation) transactionStep {
	paymentOver := o.decided || o.nonceSpent || o.expired
	switch {
	case o.transaction == released:
		return wait
	case o.transaction == underpaid && !paymentOver && !o.lastLedgerPassed:
		return reprice
	case o.transaction == underpaid, o.transaction == failed:
		return abandonFailed // It has cost its fee, so no other is sent.
	case paymentOver:
		// If someone else landed the payment, our copy may sit in a node's queue for a while.
		if o.sequenceUsed || o.expired || o.dropped {
			return release
		}
		return wait
	case o.transaction == abandoned:
		return wait
	case o.transaction == wiped, o.lastLedgerPassed && (!o.sequenceUsed || o.transaction == displaced):
		return abandonExpired
	case o.transaction == displaced:
		return move
	case o.sequenceUsed:
		return wait // No node has shown yet which transaction used it.
	case o.transaction == rejected:
		return abandonRejected
	}
	return resend
}
