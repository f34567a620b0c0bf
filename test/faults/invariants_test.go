package faults

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// shownViolations is how many of each kind are printed in full.
const shownViolations = 3

// violations lists what a payment's history says against the invariants.
func (h history) violations() []string {
	if h.mayBeTakenOver() {
		return h.checkFees()
	}
	found := slices.Concat(h.checkFees(), h.checkSuccesses(), h.checkSending(), h.checkCharge())
	for _, a := range h.answers {
		found = append(found, h.checkAnswer(a))
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(violation string) bool { return violation == "" })
}

func (h history) checkFees() (found []string) {
	fees, rentFailures := 0, 0
	for _, in := range h.inclusions {
		if in.sponsored {
			fees++
		}
		if in.sponsored && in.lackedRent {
			rentFailures++
		}
		if in.sponsored && in.feeOffered > h.feeCeiling {
			found = append(found, "4: a fee is above the ceiling")
		}
	}
	// A claim pays one fee, and a second only after a failure for want of rent. A failover can lose the first claim.
	claims := 1
	if fees > 1 && h.mayBeSentAnew() {
		claims++
	}
	if fees > claims+min(rentFailures, claims) {
		found = append(found, "1: the sponsor paid twice for one authorization")
	}
	if h.unpayable && !h.sentAt.IsZero() {
		found = append(found, "4: a payment that could never land was sent")
	}
	return found
}

// successes counts the callers told of success. A seller that repeats its key is one caller.
func (h history) successes() (count int) {
	keys := map[string]bool{}
	for _, a := range h.answers {
		if a.Success && !keys[a.key] {
			count++
			keys[a.key] = a.key != ""
		}
	}
	return count
}

// mayHaveMissedSuccess reports whether a caller with no key lost its connection after the payment
// landed. Its success may have been on the wire, and no protocol can tell that it never arrived.
func (h history) mayHaveMissedSuccess() bool {
	return slices.ContainsFunc(h.answers, func(a answer) bool { return a.err != nil && a.key == "" && a.ledger >= h.landed.ledger })
}

func (h history) checkSuccesses() []string {
	switch successes := h.successes(); {
	case successes > 1:
		return []string{"2: more than one caller was told of success"}
	case successes == 0 && h.landed != nil && !h.mayHaveMissedSuccess() && !h.wasWithheld() && !h.mayBeForgotten():
		return []string{"2: the buyer paid and nobody was told of success"}
	default:
		return nil
	}
}

func (h history) checkSending() []string {
	if h.sentAt.IsZero() {
		return nil
	}
	if !slices.ContainsFunc(h.answers, func(a answer) bool { return !a.isRefusal() && a.began.Before(h.sentAt) }) {
		return []string{"3: it was sent though every caller so far had been refused"}
	}
	if h.successes() == 0 && !slices.ContainsFunc(h.answers, answer.isFinal) && !h.mayBeForgotten() {
		return []string{"3: it was sent and never got a final answer"}
	}
	return nil
}

func (h history) checkAnswer(a answer) string {
	undecided := h.landed != nil || h.canLandAfter(a.ledger)
	switch {
	case a.err != nil:
		if _, isStatus := errors.AsType[*x402.StatusError](a.err); isStatus {
			return "3: a verdict was not HTTP 200"
		}
	case h.amount == 0:
		if a.Transaction != "" {
			return "3: the answer to a charge of zero names a transaction"
		}
	case a.Success || a.ErrorReason == x402.CodeAlreadySettled:
		if h.landed == nil || h.landed.hash != a.Transaction || h.landed.ledger > a.ledger {
			return "3: success was stated without the transaction that made this payment"
		}
	case a.ErrorReason == x402.CodePayToRateLimited:
		return "6: a seller was locked out, though no seller here makes a payment fail"
	case a.ErrorReason == x402.CodePending:
		if a.Transaction == "" {
			return "3: a pending answer has no hash"
		}
	case a.isFinal() && undecided:
		return "3: failure was stated while the payment could still land"
	// CodeUnexpectedSettle says only that the fault is the facilitator's, and nothing about the payment.
	case a.isRefusal() && undecided && !h.sentAt.IsZero() && h.sentAt.Before(a.began) && a.ErrorReason != x402.CodeUnexpectedSettle:
		if !h.mayBeForgotten() {
			return "3: a payment that had been sent was refused as if it had not"
		}
	}
	return ""
}

func (h history) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%q, %s of %d from %s, nonce %d, expiry %d, sent at %s",
		h.scenario, h.request.Requirements.Scheme, h.amount, h.id.payer, h.id.nonce, h.expiry, h.sentAt.Format(time.StampMilli))
	for _, in := range h.inclusions {
		fmt.Fprintf(&text, "\n  ledger %d: %.8s successful=%v sponsored=%v same authorization=%v", in.ledger, in.hash, in.successful, in.sponsored, in.authorization == h.id)
	}
	for _, a := range h.answers {
		fmt.Fprintf(&text, "\n  asked at %s, keyed=%v, ledger %d: %s %.8s %s", a.began.Format(time.StampMilli), a.key != "", a.ledger, a.outcome(), a.Transaction, a.ErrorMessage)
	}
	return text.String()
}

func (a answer) outcome() string {
	if a.err != nil {
		return "none"
	}
	return cmp.Or(a.ErrorReason, "success")
}

// countSales returns how many settled payments each transaction has, found the way that prepaid finds its sales.
func (r *run) countSales() (map[string]int, error) {
	counts := map[string]int{}
	for _, seller := range r.sellers {
		ids, _, err := store.Store{Pool: r.pool}.SalesTo(r.t.Context(), store.SalesQuery{Network: stellar.Testnet.ID, Asset: r.network.USDC(), Recipient: seller.Address()})
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if r.sales[id] == "" {
				sale, err := facilitator.LoadSale(r.t.Context(), r.pool, id)
				if err != nil {
					return nil, err
				}
				r.sales[id] = sale.Transaction
			}
			counts[r.sales[id]]++
		}
	}
	return counts, nil
}

// checkFinishedUnasked waits for every landed payment to be recorded as settled while no caller is asking.
func (r *run) checkFinishedUnasked(all []*payment) {
	var missing []history
	for _, p := range all {
		if h := r.chain.history(p); h.landed != nil && !h.mayBeForgotten() {
			missing = append(missing, h)
		}
	}
	for deadline := time.Now().Add(time.Minute); len(missing) > 0 && time.Now().Before(deadline); time.Sleep(ledgerTime) {
		sales, _ := r.countSales() // Postgres may still be starting.
		missing = slices.DeleteFunc(missing, func(h history) bool { return sales[h.landed.hash] > 0 })
	}
	for _, h := range missing[:min(len(missing), shownViolations)] {
		r.t.Errorf("invariant 3: one of %d payments landed and was not finished in the background: %s", len(missing), h)
	}
}

// checkChannels holds the ledger back until one payment for each channel account is queued. The faults
// have ended, so all of them must succeed, whatever their metadata does to the catalog.
func (r *run) checkChannels() {
	var burst []*payment
	random := rand.New(rand.NewPCG(*seed, 1<<63))
	for deadline, full := time.Now().Add(time.Minute), false; !full; {
		if time.Now().After(deadline) {
			r.t.Fatalf("a channel account is stranded: %d payments never fit in one ledger", r.channels)
		}
		// A channel account can take a few more ledgers to come back, or be found to have been used by an outsider.
		burst, full = r.fillChannels(random)
	}
	for _, p := range burst {
		if h := r.chain.history(p); h.landed == nil || h.successes() != 1 {
			r.t.Errorf("invariant 5: with resource %s, a sound payment did not succeed: %s", p.request.Payload.Resource, h)
		}
	}
}

func (r *run) fillChannels(random *rand.Rand) (burst []*payment, full bool) {
	var sent atomic.Int64
	var callers sync.WaitGroup
	r.ledgers.Lock()
	for range r.channels {
		s := r.newScenario("one for each channel account", rand.New(rand.NewPCG(random.Uint64(), 0)))
		p := s.sign()
		p.onSent = func(xdr.TransactionEnvelope) { sent.Add(1) }
		burst = append(burst, p)
		callers.Go(func() {
			for !s.settle(r.t.Context(), p, p.key, s.random).isFinal() && r.network.Latest().Sequence <= p.expiry {
				time.Sleep(ledgerTime)
			}
			r.askForResult(p, s.random)
		})
	}
	for progress, seen := time.Now(), int64(0); !full && time.Since(progress) < 5*ledgerTime; time.Sleep(ledgerTime / 10) {
		if now := sent.Load(); now > seen {
			progress, seen = time.Now(), now
		}
		full = seen == int64(r.channels)
	}
	r.ledgers.Unlock()
	callers.Wait()
	return burst, full
}

func (r *run) check() {
	var sales, jobs map[string]int
	waitfor.True(r.t, "the sales and jobs are read", func() bool {
		var salesErr, jobsErr error
		sales, salesErr = r.countSales()
		jobs, jobsErr = r.catalog.countJobs(r.t.Context())
		return salesErr == nil && jobsErr == nil
	})
	kinds := map[string]int{}
	for _, p := range r.chain.all() {
		h := r.chain.history(p)
		r.count(h)
		for _, violation := range append(h.violations(), h.checkRecords(sales, jobs)...) {
			if kinds[violation]++; kinds[violation] <= shownViolations {
				r.t.Errorf("invariant %s: %s", violation, h)
			}
		}
	}
	if len(sales) > 0 {
		r.t.Errorf("invariant 3: %d sales were recorded for no payment", len(sales))
	}
	if offered := r.chain.offered(); r.hourlyBudget > 0 && offered > r.hourlyBudget {
		r.t.Errorf("invariant 4: fees of %d were offered on a budget of %d", offered, r.hourlyBudget)
	}
	r.t.Logf("violations: %v", kinds)
	counts := r.tally.snapshot()
	var report strings.Builder
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&report, "\n%7d %s", counts[name], name)
	}
	r.t.Log(report.String())
}

// checkRecords also takes the payment's sale out of the map, so that only those of no payment remain.
func (h history) checkRecords(sales, jobs map[string]int) (found []string) {
	if h.landed == nil {
		return nil
	}
	resource := h.request.Payload.Resource
	once := func(count int) bool { return count == 1 || count == 0 && h.mayBeForgotten() }
	if !once(sales[h.landed.hash]) {
		found = append(found, "2: the success was not recorded exactly once")
	}
	if !bytes.Equal(resource, failingResource) && !bytes.Equal(resource, panickingResource) && !once(jobs[h.landed.hash]) {
		found = append(found, "5: the catalog job was not enqueued exactly once")
	}
	delete(sales, h.landed.hash)
	return found
}

const (
	landedByUs       = "payment: landed by the sponsor"
	landedByStranger = "payment: landed by a stranger"
	sentNotLanded    = "payment: sent and never landed"
)

func (r *run) count(h history) {
	for _, a := range h.answers {
		r.tally.add("answer: " + a.outcome())
	}
	switch {
	case h.landed != nil && h.landed.sponsored:
		r.tally.add(landedByUs)
	case h.landed != nil:
		r.tally.add(landedByStranger)
	case h.sentAt.IsZero():
		r.tally.add("payment: never sent")
	default:
		r.tally.add(sentNotLanded)
	}
	switch {
	case h.meter == nil || h.successes() == 0:
	case h.amount == 0:
		r.tally.add(chargedNothing)
	case h.amount < h.meter.ceiling:
		r.tally.add(chargedLess)
	}
	if slices.ContainsFunc(h.inclusions, func(in inclusion) bool { return in.sponsored && in.lackedRent }) {
		r.tally.add("payment: failed once for want of rent")
	}
	switch {
	case h.landed == nil || h.successes() > 0:
	case h.wasWithheld():
		r.tally.add("payment: landed, but its success was withheld after a failover")
	case h.mayBeForgotten():
		r.tally.add("payment: landed, but its claim was lost in a failover")
	default:
		r.tally.add("payment: landed, but its success was lost with a keyless caller's connection")
	}
}

// requireVariety keeps the test from passing because nothing happened.
func (r *run) requireVariety() {
	counts := r.tally.snapshot()
	crashed := slices.ContainsFunc(slices.Collect(maps.Keys(counts)), func(name string) bool { return strings.HasPrefix(name, "crash ") })
	missed := slices.ContainsFunc([]string{"fault: Postgres crash", faultLimitedPool, faultNeighbour, landedByStranger, sentNotLanded, chargedLess, chargedNothing},
		func(name string) bool { return counts[name] == 0 })
	if !crashed || missed || counts[landedByUs] < r.chain.count()/5 {
		r.t.Error("too little happened for the run to prove anything")
	}
}
