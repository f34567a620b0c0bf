package faults

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

const (
	chargedLess    = "upto: charged less than the ceiling"
	chargedNothing = "upto: charged nothing"

	// A buyer that calls the facilitator itself does so from this address, with this Idempotency-Key.
	buyerAddress = "198.51.100.1"
	buyerKey     = "the buyer's own"
)

// A meter is what an upto payment has besides. Its seller verifies it before the first call to /settle.
type meter struct {
	ceiling int64
	once    sync.Once
	// These are set by claim. A claim that is not valid may still have been stored.
	began, ended time.Time
	valid        bool
	// contested is set if the buyer calls the facilitator too, and buyerWon if it is ever told yes.
	contested, buyerWon bool
}

// anySettler chooses either settling account, since both are in use during a rotation.
func (r *run) anySettler(random *rand.Rand) stellar.Address {
	return stellar.MustAddress(pick(random, r.settlers...).Address())
}

// signUpto authorizes the scenario's amount as a ceiling, of which the seller charges some or all.
func (s *scenario) signUpto() *payment {
	terms := s.terms
	terms.Token = s.network.USDC()
	request := sandboxtest.Upto(s.t, terms, upto.Extra{FeesSponsored: true, Contract: s.uptoContract, Facilitator: s.anySettler(s.random)}.JSON())
	request.Payload.Resource = s.resource()
	_, entry, err := upto.Parse(request.Payload.Payload)
	p := &payment{id: authorizationIn(must(entry, err).XDR), meter: &meter{ceiling: terms.Amount}}
	if !s.waives {
		p.amount = pick(s.random, terms.Amount, 1+s.random.Int64N(terms.Amount), 1+s.random.Int64N(terms.Amount))
	}
	p.request = sandboxtest.Charging(request, p.amount)
	return p
}

// needsKey reports whether nothing but an Idempotency-Key can show who claimed the payment.
func (p *payment) needsKey() bool { return p.meter != nil && !strings.HasPrefix(p.caller, "key:") }

// claim verifies an upto payment, once, and reports whether its seller may do the work.
func (r *run) claim(p *payment, random *rand.Rand) bool {
	m := p.meter
	m.once.Do(func() {
		m.began = time.Now()
		for range 4 {
			verdict, err := r.anyReplica(random, p.caller).VerifyWithKey(r.t.Context(), sandboxtest.Charging(p.request, m.ceiling), p.key)
			if m.valid = verdict.IsValid; err == nil && verdict.InvalidReason != x402.CodeUnexpectedVerify {
				break
			}
		}
		m.ended = time.Now()
	})
	return m.valid
}

// chargesNothing has several calls ask for the one success of a zero charge.
func (s *scenario) chargesNothing() {
	s.metered, s.waives = always, true
	s.copies()
}

// buyerUndercuts has the buyer race its seller for the claim and, once the work is done, settle for less.
func (s *scenario) buyerUndercuts() {
	s.metered = always
	p, random := s.sign(), rand.New(rand.NewPCG(s.random.Uint64(), 0))
	m := p.meter
	m.contested = true
	verifies := func() bool {
		verdict, _ := s.anyReplica(random, buyerAddress).VerifyWithKey(s.t.Context(), sandboxtest.Charging(p.request, m.ceiling), buyerKey)
		return verdict.IsValid
	}
	var buyer sync.WaitGroup
	defer buyer.Wait()
	buyer.Go(func() { m.buyerWon = random.IntN(3) == 0 && verifies() })
	claimed := s.claim(p, s.random)
	if buyer.Wait(); !claimed {
		return
	}
	buyer.Go(func() {
		valid := verifies()
		answer, _, _ := s.anyReplica(random, buyerAddress).Settle(s.t.Context(), sandboxtest.Charging(p.request, pick(random, 0, p.amount-1)), buyerKey)
		m.buyerWon = m.buyerWon || valid || answer.Success
	})
	s.pause(s.t.Context(), s.random, 2)
	s.pay(p)
}

// claimMayBeLost reports whether the seller's claim may have been among lost commits.
func (h history) claimMayBeLost() bool {
	return slices.ContainsFunc(h.failovers, func(f failover) bool { return f.mayHaveLost(h.meter.began, h.meter.ended) })
}

// mayBeTakenOver reports whether the buyer may have claimed the payment in its seller's place, as the manual warns.
func (h history) mayBeTakenOver() bool {
	return h.meter != nil && h.meter.contested && h.claimMayBeLost()
}

// checkCharge holds the ledger and the answers to what the seller charged.
func (h history) checkCharge() (found []string) {
	if h.landed != nil && h.landed.paid != h.amount {
		found = append(found, "1: the recipient got another amount than the seller charged")
	}
	if h.meter == nil {
		return found
	}
	if h.amount == 0 && !h.sentAt.IsZero() {
		found = append(found, "4: a charge of zero was sent")
	}
	if h.meter.valid && h.meter.buyerWon {
		found = append(found, "2: the buyer was accepted beside the seller that had claimed its payment")
	}
	for _, a := range h.answers {
		switch {
		case a.Success && a.Amount != strconv.FormatInt(h.amount, 10):
			found = append(found, "3: a success names another amount than was charged")
		case a.ErrorReason == x402.CodeNotClaimant && h.meter.valid && a.ledger <= h.expiry && !h.claimMayBeLost():
			found = append(found, "2: a seller lost its claim")
		}
	}
	return found
}
