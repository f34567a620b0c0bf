package facilitator

import (
	"cmp"
	"context"
	"math/big"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// toleratedLag is how far behind, in ledgers, a node may be and still pass a payment. The
	// nodes behind one URL are at times this far apart, and the ledger has the last word anyway.
	toleratedLag = 5
	// reusableSimulations is four ledgers' worth of payments. None is reused after one ledger.
	reusableSimulations = 1024
	// contractWait lets a replica notice a contract that has just been deployed. One that has yet to read its
	// contracts waits longer: the seller may have done the work, for a payment that another replica verified.
	contractWait      = 2 * time.Second
	firstContractWait = 10 * time.Second
)

// A simulator applies the rules that depend on the state of the chain.
type simulator struct {
	policy   scheme.Policy
	rpc      *stellarrpc.Client
	follower *ledgerwatch.Follower
	sponsor  *sponsor.Sponsor

	verified     *lru.Cache[reuseKey, *simulation]
	customTokens sync.Map // stellar.Address to bool
}

func newSimulator(c NetworkConfig, follower *ledgerwatch.Follower, sponsor *sponsor.Sponsor) *simulator {
	verified, _ := lru.New[reuseKey, *simulation](reusableSimulations) // It fails only on a size below 1.
	return &simulator{policy: c.Policy, rpc: c.RPC, follower: follower, sponsor: sponsor, verified: verified}
}

// A simulation is what is kept of one that passed every rule.
type simulation struct {
	resources xdr.SorobanTransactionData
	bid       int64
	balance   *big.Int // the payer's; nil if unknown
	ledger    uint32   // that it ran against
	latest    uint32   // that any node had shown by then
	at        time.Time
}

// A reuseKey is equal for two payments only if they make the same call.
type reuseKey struct{ digest, amount string }

func reuseKeyOf(p *scheme.Payment) reuseKey { return reuseKey{string(p.Digest), p.Amount.String()} }

// keep lets Settle reuse the simulation that Verify made.
func (s *simulator) keep(p *scheme.Payment, result *simulation) {
	s.verified.Add(reuseKeyOf(p), result)
}

// reuse returns a kept simulation, once, if it is less than a ledger old and the payment's expiry still passes.
func (s *simulator) reuse(p *scheme.Payment) *simulation {
	key := reuseKeyOf(p)
	kept, ok := s.verified.Peek(key)
	if !ok || !s.verified.Remove(key) {
		return nil
	}
	latest, interval := max(s.follower.Latest(), kept.latest), s.follower.Interval()
	if time.Since(kept.at) >= interval || latest > kept.latest+1 ||
		cmp.Or(s.policy.CheckTimeLeft(p, latest), s.policy.CheckLifetime(p, latest, interval)) != nil {
		return nil
	}
	p.Since = kept.ledger
	return kept
}

// simulate also sets p.Since to the ledger in which the nonce was seen to be unspent.
func (s *simulator) simulate(ctx context.Context, p *scheme.Payment) (*simulation, error) {
	latest := s.follower.Latest()
	if err := s.policy.CheckTimeLeft(p, latest); err != nil {
		return nil, err
	}
	if err := p.CheckSignature(); err != nil {
		return nil, err
	}
	if err := s.checkContract(ctx, p); err != nil {
		return nil, err
	}

	response, err := s.rpc.AtLeast(latest-min(latest, toleratedLag)).Simulate(ctx, scheme.Envelope(p.Call), protocol.AuthModeEnforce)
	if err == nil && response.Error != "" && response.LatestLedger < latest {
		// That node may not have seen the payer's account opened or funded.
		response, err = s.rpc.AtLeast(latest).Simulate(ctx, scheme.Envelope(p.Call), protocol.AuthModeEnforce)
	}
	if err != nil {
		return nil, err
	}
	p.Since, latest = response.LatestLedger, max(latest, response.LatestLedger)
	if err := s.policy.CheckTimeLeft(p, latest); err != nil {
		return nil, err
	}
	if response.Error != "" && p.ValidAfter > p.Since {
		return nil, scheme.Refuse(x402.CodeNotYetValid, "The authorization is valid from ledger %d, and the network is at %d.", p.ValidAfter, p.Since)
	}
	if response.Error != "" {
		// Unreadable diagnostics only make the diagnosis less exact.
		diagnostics, _ := stellar.DecodeAll[xdr.DiagnosticEvent](response.EventsXDR)
		refusal, _ := s.diagnose(ctx, p.Transfer, scheme.Failure{Text: response.Error, Diagnostics: diagnostics})
		return nil, refusal
	}

	result := &simulation{bid: s.sponsor.Bid(), ledger: p.Since, latest: latest, at: time.Now()}
	if result.resources, err = s.price(&response, result.bid); err != nil {
		return nil, err
	}
	if err := s.policy.CheckLifetime(p, latest, s.follower.Interval()); err != nil {
		return nil, err
	}
	if result.balance, err = p.Scheme.CheckEffects(p, &response, result.resources); err != nil {
		return nil, err
	}
	s.follower.Wake()
	return result, nil
}

// checkContract refuses a payment through a contract of ours until the sponsor has seen that it runs our code. An archived
// contract is refused too, or a payment would restore it out of the payments' budget.
func (s *simulator) checkContract(ctx context.Context, p *scheme.Payment) error {
	if p.Contract == (stellar.Address{}) {
		return nil
	}
	wait := contractWait
	if !s.sponsor.HasReadContracts() {
		wait = firstContractWait
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if retry.Until(ctx, recheckInterval, recheckInterval, func() bool { return s.sponsor.CanSettle(p.Contract, p.Settler) }) != nil {
		return scheme.Refuse(x402.CodeContractUnavailable, "The facilitator's contract or settling account is not ready, and the payment was not sent. Try again later.")
	}
	return nil
}

// price returns the resources to declare for a call that has been simulated, if their fee is within the ceiling.
func (s *simulator) price(response *protocol.SimulateTransactionResponse, bid int64) (xdr.SorobanTransactionData, error) {
	resources, err := scheme.Resources(response)
	if err != nil {
		return resources, err
	}
	fees := s.sponsor.Fees
	if fee := sponsor.Total(int64(resources.ResourceFee), bid); fee > fees.Ceiling {
		return resources, scheme.Refuse(x402.CodeFeeExceedsMaximum, "The network fee would be %d stroops, and this facilitator pays at most %d.", fee, fees.Ceiling)
	}
	resources.ResourceFee = xdr.Int64(fees.WithHeadroom(int64(resources.ResourceFee)))
	return resources, nil
}

// currentFee returns the resource fee that a sent call needs as of a ledger, or 0 if it would now be refused.
func (s *simulator) currentFee(ctx context.Context, sent sponsor.Submission, ledger uint32) (int64, error) {
	call, err := sent.Call()
	if err != nil {
		return 0, err
	}
	response, err := s.rpc.AtLeast(ledger).Simulate(ctx, scheme.Envelope(call), protocol.AuthModeEnforce)
	if err != nil || response.Error != "" {
		return 0, err
	}
	if resources, err := s.price(&response, sent.Bid); err == nil {
		return int64(resources.ResourceFee), nil
	}
	return 0, nil
}
