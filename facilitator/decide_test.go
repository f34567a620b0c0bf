package facilitator

import "testing"

func TestDecide(t *testing.T) {
	type o = observation
	for _, tt := range []struct {
		name        string
		seen        observation
		transaction transactionStep
		payment     paymentStep
	}{
		// The manual's five rows.
		{"unspent, unused", o{transaction: sent}, resend, leave},
		{"unspent, used by our transaction, which failed", o{transaction: failed, sequenceUsed: true}, abandonFailed, leave},
		{"unspent, used by something else", o{transaction: displaced, sequenceUsed: true}, move, leave},
		{"unspent at expiry", o{transaction: sent, expired: true, lastLedgerPassed: true}, release, proveExpiry},
		{"spent", o{transaction: sent, nonceSpent: true, sequenceUsed: true}, release, findSpender},

		{"used, and no node says yet by what", o{transaction: sent, sequenceUsed: true}, wait, leave},
		{"refused for good", o{transaction: rejected}, abandonRejected, leave},
		{"short of rent", o{transaction: underpaid, sequenceUsed: true}, reprice, leave},
		{"short of rent, too late to send again", o{transaction: underpaid, sequenceUsed: true, lastLedgerPassed: true}, abandonFailed, leave},
		{"failed in the very last ledger", o{transaction: failed, sequenceUsed: true, expired: true, lastLedgerPassed: true}, abandonFailed, proveExpiry},
		{"our transaction ends before a long authorization", o{transaction: sent, lastLedgerPassed: true}, abandonExpired, leave},
		{"the network was reset", o{transaction: wiped, sequenceUsed: true}, abandonExpired, leave},
		{"given up, and anyone may still land it", o{transaction: released}, wait, leave},
		{"given up, and a stranger landed it", o{transaction: released, nonceSpent: true}, wait, findSpender},
		{"spent in its last ledger", o{transaction: released, nonceSpent: true, expired: true}, wait, findSpender},
		{"a stranger landed it, and ours is still queued", o{transaction: sent, nonceSpent: true}, wait, findSpender},
		{"decided, and ours is still queued", o{transaction: abandoned, decided: true, nonceSpent: true}, wait, leave},
		{"decided, and ours has been dropped", o{transaction: abandoned, decided: true, nonceSpent: true, dropped: true}, release, leave},
	} {
		t.Run(tt.name, func(t *testing.T) {
			if transaction, payment := decide(tt.seen); transaction != tt.transaction || payment != tt.payment {
				t.Errorf("got %v and %v, want %v and %v", transaction, payment, tt.transaction, tt.payment)
			}
		})
	}
}

// Each of these steps can cost the sponsor a fee.
func TestNothingIsSentForAPaymentThatCannotLand(t *testing.T) {
	for state := released; state <= wiped; state++ {
		for bits := range 1 << 5 {
			is := func(bit int) bool { return bits>>bit&1 == 1 }
			seen := observation{transaction: state, decided: is(0), nonceSpent: is(1), expired: is(2), lastLedgerPassed: is(2) || is(3), sequenceUsed: is(4)}
			step, _ := decide(seen)
			over := seen.decided || seen.nonceSpent || seen.lastLedgerPassed || state == failed || state == abandoned || state == released
			if over && (step == resend || step == move || step == reprice) {
				t.Errorf("step %v for %+v", step, seen)
			}
		}
	}
}
