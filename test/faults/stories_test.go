package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const funds = 1000

// A story is one buyer's dealings, and what others do about them.
type story struct {
	*run
	name   string
	random *rand.Rand
	terms  sandboxtest.Payment
}

var plots = []struct {
	name   string
	weight int
	act    func(*story)
}{
	{"copies at once", 6, (*story).copies},
	{"seller hangs up", 4, (*story).hangUp},
	{"about to expire", 3, func(s *story) { s.expireIn(1 + s.random.Uint32N(5)); s.pay(s.sign()) }},
	{"stranger lands it", 4, (*story).strangerLands},
	{"stranger bumps ours", 2, (*story).strangerBumps},
	{"censored", 2, (*story).censored},
	{"payer empties its account", 3, (*story).emptied},
	{"equal payments", 2, (*story).equalPayments},
	{"one nonce, two payments", 2, (*story).sharedNonce},
	{"payer spends the nonce itself", 2, (*story).spentNonce},
	{"smart account", 3, (*story).smartAccount},
	{"forged", 1, (*story).forged},
}

func (r *run) newStory(name string, random *rand.Rand) *story {
	var secret [32]byte
	for i := range secret {
		secret[i] = byte(random.Uint32())
	}
	s := &story{run: r, name: name, random: random, terms: sandboxtest.Payment{
		Payer: must(keypair.FromRawSeed(secret)), To: pick(random, r.sellers...).Address(),
		Amount: 1 + random.Int64N(funds/2), Nonce: random.Int64(), V2: random.IntN(2) == 0,
	}}
	if random.IntN(5) == 0 {
		s.terms.To = new(must(xdr.MuxedAccountFromAccountId(s.terms.To, random.Uint64()))).Address()
	}
	s.expireIn(30)
	r.network.Mint(r.network.USDC(), s.terms.Payer.Address(), funds)
	return s
}

func (r *run) tell(random *rand.Rand) {
	// A troubled payment holds a channel many times longer, so a long run needs more plain ones to move.
	if random.IntN(100) < min(80, 45+*payments/200) {
		s := r.newStory("plain", random)
		s.pay(s.sign())
		return
	}
	var choices []int
	for i, plot := range plots {
		choices = append(choices, slices.Repeat([]int{i}, plot.weight)...)
	}
	plot := plots[pick(random, choices...)]
	plot.act(r.newStory(plot.name, random))
}

func (s *story) expireIn(ledgers uint32) { s.terms.Expiry = s.network.Latest().Sequence + ledgers }

func (s *story) sign() *payment { return s.offer(s.network.Envelope(s.terms)) }

func (s *story) offer(envelope xdr.TransactionEnvelope) *payment {
	required := x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: s.network.USDC(), PayTo: s.terms.To,
		Amount: strconv.FormatInt(s.terms.Amount, 10), MaxTimeoutSeconds: 300, Extra: jsontext.Value(`{"areFeesSponsored":true}`),
	}
	p := &payment{
		story: s.name, id: authorizationOf(envelope), expiry: s.terms.Expiry,
		request: x402.Request{Version: x402.Version, Requirements: required, Payload: x402.Payload{
			Version: x402.Version, Accepted: required, Payload: x402.ExactPayload{Transaction: ledger.Base64(&envelope)},
			Resource: pick(s.random, nil, nil, goodResource, goodResource, nulResource, failingResource, panickingResource),
		}},
	}
	if s.random.IntN(2) == 0 {
		p.key = fmt.Sprintf("%016x%016x", s.random.Uint64(), s.random.Uint64())
	}
	s.chain.add(p)
	return p
}

var callers = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 500}}

func (r *run) anyReplica(random *rand.Rand) *x402.Client {
	// The replica that crashes most is called least, or few calls would ever be answered.
	slot := &r.replicas[pick(random, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2)]
	for slot.Load().dead.Load() && r.t.Context().Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return &x402.Client{URL: slot.Load().url, HTTP: callers}
}

// settle asks one replica once, and notes what it said.
func (r *run) settle(ctx context.Context, p *payment, key string, random *rand.Rand) answer {
	a := answer{key: key, began: time.Now()}
	response, _, err := r.anyReplica(random).Settle(ctx, p.request, key)
	a.SettleResponse, a.err, a.ledger, a.ended = response, err, r.network.Latest().Sequence, time.Now()
	r.chain.note(p, a)
	return a
}

// pay is a seller that tries again, a few times, until it knows.
func (s *story) pay(p *payment) { s.payAs(p, p.key, s.random) }

func (s *story) payAs(p *payment, key string, random *rand.Rand) {
	if random.IntN(4) == 0 {
		_, _ = s.anyReplica(random).Verify(s.t.Context(), p.request) // A verdict is only advice.
	}
	for range 1 + random.IntN(6) {
		// Most sellers take a refusal at its word, and only then does a false one show.
		a := s.settle(s.t.Context(), p, key, random)
		if a.isLast() || a.isRefusal() && random.IntN(4) > 0 || a.ledger > p.expiry+5 {
			return
		}
		s.spell(s.t.Context(), random, 3)
	}
}

// lastWord asks after a payment that was sent and has no final answer, or no success for its seller's key.
func (r *run) lastWord(p *payment, random *rand.Rand) {
	if !r.chain.isOwedAnswer(p) {
		return
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); r.spell(r.t.Context(), random, 3) {
		if a := r.settle(r.t.Context(), p, p.key, random); a.err == nil && a.ErrorReason != facilitator.CodePending && a.ErrorReason != facilitator.CodeUnexpectedSettle {
			return
		}
	}
}

// together has each payment settled at once by a caller of its own.
func (s *story) together(all ...*payment) {
	var callers sync.WaitGroup
	for _, p := range all {
		random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
		callers.Go(func() { s.payAs(p, p.key, random) })
	}
	callers.Wait()
}

func (s *story) copies() {
	p := s.sign()
	p.key = ""
	s.together(slices.Repeat([]*payment{p}, 2+s.random.IntN(9))...)
}

func (s *story) hangUp() {
	p := s.sign()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Duration(s.random.Int64N(int64(2*ledgerTime))))
	defer cancel()
	if s.settle(ctx, p, p.key, s.random); s.random.IntN(2) == 0 {
		s.pay(p)
	}
}

// overhear notes that an authorization is now public, and lets its story react.
func (r *run) overhear(request sandbox.Request) sandbox.Fault {
	var params protocol.SendTransactionRequest
	var envelope xdr.TransactionEnvelope
	if err := cmp.Or(json.Unmarshal(request.Params, &params), xdr.SafeUnmarshalBase64(params.Transaction, &envelope)); err != nil {
		r.t.Errorf("a replica sent something that is no transaction: %v", err)
		return sandbox.NoFault
	}
	p, first := r.chain.publish(envelope)
	if p == nil {
		return sandbox.NoFault
	}
	if first && p.onSent != nil {
		p.onSent(envelope)
	}
	return p.censor
}

// later acts once the network has reached a ledger.
func (s *story) later(sequence uint32, act func()) {
	s.tasks.Go(func() {
		for s.network.Latest().Sequence < sequence {
			if !s.wait(s.t.Context(), 1) {
				return
			}
		}
		act()
	})
}

// land is a stranger's try, which comes to nothing if the authorization is spent, expired or unfunded.
func (s *story) land(envelope xdr.TransactionEnvelope) { _, _ = s.network.Land(envelope) }

func (s *story) strangerLands() {
	p := s.sign()
	p.onSent, p.censor = s.land, pick(s.random, sandbox.NoFault, sandbox.Swallowed, sandbox.Overloaded)
	s.pay(p)
}

func (s *story) strangerBumps() {
	p := s.sign()
	p.censor = pick(s.random, sandbox.NoFault, sandbox.Swallowed)
	p.onSent = func(ours xdr.TransactionEnvelope) {
		_, _ = s.network.Submit(s.network.Bump(ours, s.network.NewAccount(0), 1_000_000)) // Ours may have landed.
	}
	s.pay(p)
}

// censored never lets our transaction through. A stranger may land it at the last moment.
func (s *story) censored() {
	s.expireIn(8 + s.random.Uint32N(15))
	p := s.sign()
	p.censor = pick(s.random, sandbox.Swallowed, sandbox.Overloaded)
	if s.random.IntN(2) == 0 {
		p.onSent = func(ours xdr.TransactionEnvelope) { s.later(p.expiry-1, func() { s.land(ours) }) }
	}
	s.pay(p)
}

// emptied makes our transaction fail on chain. The payer may then refill its account and land the payment.
func (s *story) emptied() {
	s.expireIn(20)
	p, refills := s.sign(), s.random.IntN(2) == 0
	add := func(amount int64) { s.network.Mint(s.network.USDC(), s.terms.Payer.Address(), amount) }
	p.onSent = func(ours xdr.TransactionEnvelope) {
		if add(-funds); refills {
			s.later(p.expiry-2, func() { add(funds); s.land(ours) })
		}
	}
	s.pay(p)
}

// equalPayments differ only in their nonce, and just one can land.
func (s *story) equalPayments() {
	s.expireIn(15)
	first := s.sign()
	s.terms.Nonce++
	second := s.sign()
	second.censor = sandbox.Swallowed
	s.together(first, second)
}

func (s *story) sharedNonce() {
	first := s.sign()
	s.terms.Amount++
	s.together(first, s.sign())
}

// spentNonce has the payer use the nonce for another amount, as soon as we have sent ours.
func (s *story) spentNonce() {
	p := s.sign()
	s.terms.Amount++
	other := s.network.Envelope(s.terms)
	p.onSent, p.censor = func(xdr.TransactionEnvelope) { s.land(other) }, pick(s.random, sandbox.NoFault, sandbox.Swallowed)
	s.pay(p)
}

// smartAccount may emit an event, cost more than the ceiling, or pass simulation and then refuse.
func (s *story) smartAccount() {
	s.expireIn(20)
	s.terms.From = s.network.NewSmartAccount(s.terms.Payer.Address(), pick(s.random,
		func(call *soroban.Call) { call.Emit(scval.Void(), scval.Symbol("spent")) },
		func(call *soroban.Call) { call.Burn(300_000_000) },
		func(call *soroban.Call) {
			if !call.Simulated() {
				call.Fail(1)
			}
		}))
	s.network.Mint(s.network.USDC(), s.terms.From, funds)
	s.pay(s.sign())
}

// forged can never land: it is signed by a stranger, or for more than the payer has.
func (s *story) forged() {
	if s.random.IntN(2) == 0 {
		s.terms.From, s.terms.Payer = s.terms.Payer.Address(), s.sellers[0]
	} else {
		s.terms.Amount = funds + 1
	}
	p := s.sign()
	p.hopeless = true
	s.pay(p)
}
