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

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const funds = 1000

// How many of a scenario's payments use upto, in percent.
const (
	sometimes = 35
	always    = 100
)

// A scenario is one buyer's dealings, and what others do about them.
type scenario struct {
	timeoutSeconds int
	*run
	name   string
	caller string
	random *rand.Rand
	terms  sandboxtest.Payment
	// metered is the percentage of its payments that use upto. If waives is set, they are charged nothing.
	metered int
	waives  bool
}

var troubledScenarios = []struct {
	name   string
	weight int
	act    func(*scenario)
}{
	{"copies at once", 6, (*scenario).copies},
	{"seller hangs up", 4, (*scenario).hangUp},
	{"about to expire", 3, func(s *scenario) { s.expireIn(1 + s.random.Uint32N(5)); s.pay(s.sign()) }},
	{"stranger lands it", 4, (*scenario).strangerLands},
	{"stranger bumps ours", 2, (*scenario).strangerBumps},
	{"censored", 2, (*scenario).censored},
	{"payer empties its account", 3, (*scenario).emptied},
	{"equal payments", 2, (*scenario).equalPayments},
	{"one nonce, two payments", 2, (*scenario).sharedNonce},
	{"payer spends the nonce itself", 2, (*scenario).spentNonce},
	{"smart account", 3, (*scenario).smartAccount},
	{"forged", 1, (*scenario).forged},
	{"charged nothing", 4, (*scenario).chargesNothing},
	{"buyer settles for less", 4, (*scenario).buyerUndercuts},
}

func (r *run) newScenario(name string, random *rand.Rand) *scenario {
	var secret [32]byte
	for i := range secret {
		secret[i] = byte(random.Uint32())
	}
	s := &scenario{run: r, name: name, caller: pick(random, r.callers...), random: random, terms: sandboxtest.Payment{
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

func (r *run) runScenario(random *rand.Rand) {
	// A troubled payment holds a channel account many times longer, so a long run needs more plain ones to move.
	if random.IntN(100) < min(80, 45+*payments/200) {
		s := r.newScenario("plain", random)
		s.metered = sometimes
		s.pay(s.sign())
		return
	}
	var choices []int
	for i, kind := range troubledScenarios {
		choices = append(choices, slices.Repeat([]int{i}, kind.weight)...)
	}
	kind := troubledScenarios[pick(random, choices...)]
	s := r.newScenario(kind.name, random)
	s.metered = sometimes
	kind.act(s)
}

func (s *scenario) expireIn(ledgers uint32) { s.terms.Expiry = s.network.Latest().Sequence + ledgers }

func (s *scenario) request(envelope xdr.TransactionEnvelope) x402.Request {
	required := x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: s.network.USDC(), PayTo: s.terms.To,
		Amount: strconv.FormatInt(s.terms.Amount, 10), MaxTimeoutSeconds: cmp.Or(s.timeoutSeconds, 300), Extra: jsontext.Value(`{"areFeesSponsored":true}`),
	}
	return x402.Request{Version: x402.Version, Requirements: required, Payload: x402.Payload{
		Version: x402.Version, Accepted: required, Payload: x402.TransactionPayload(ledger.Base64(&envelope)),
		Resource: s.resource(),
	}}
}

func (s *scenario) resource() jsontext.Value {
	return pick(s.random, nil, nil, goodResource, goodResource, nulResource, failingResource, panickingResource)
}

// sign makes a payment on the scenario's terms, and adds it to the evidence.
func (s *scenario) sign() (p *payment) {
	if s.random.IntN(100) < s.metered {
		p = s.signUpto()
	} else {
		envelope := s.network.Envelope(s.terms)
		p = &payment{id: authorizationOf(envelope), amount: s.terms.Amount, request: s.request(envelope)}
	}
	p.scenario, p.caller, p.expiry = s.name, s.caller, s.terms.Expiry
	if s.random.IntN(2) == 0 || p.needsKey() {
		p.key = newKey(s.random)
	}
	s.chain.add(p)
	return p
}

func newKey(random *rand.Rand) string {
	return fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
}

var callers = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 500}}

func (r *run) anyReplica(random *rand.Rand, caller string) *x402.Client {
	// The replica that crashes most is called least, or few calls would ever be answered.
	slot := &r.replicas[pick(random, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2)]
	for slot.Load().dead.Load() && r.t.Context().Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return &x402.Client{URL: slot.Load().url, APIKey: caller, HTTP: callers}
}

// settle asks one replica once, and notes what it said.
func (r *run) settle(ctx context.Context, p *payment, key string, random *rand.Rand) answer {
	if p.meter != nil {
		r.claim(p, random) // Whatever the verdict: settling without a claim must be safe too.
	}
	a := answer{key: key, began: time.Now()}
	response, _, err := r.anyReplica(random, p.caller).Settle(ctx, p.request, key)
	a.SettleResponse, a.err, a.ledger, a.ended = response, err, r.network.Latest().Sequence, time.Now()
	r.chain.note(p, a)
	return a
}

// pay is a seller that tries again, a few times, until it knows.
func (s *scenario) pay(p *payment) { s.payAs(p, p.key, s.random) }

func (s *scenario) payAs(p *payment, key string, random *rand.Rand) {
	if p.meter == nil && random.IntN(4) == 0 {
		_, _ = s.anyReplica(random, p.caller).Verify(s.t.Context(), p.request) // A verdict is only advice.
	}
	for range 1 + random.IntN(6) {
		// Most sellers take a refusal at its word, and only then does a false one show.
		a := s.settle(s.t.Context(), p, key, random)
		if a.isFinal() || a.isRefusal() && random.IntN(4) > 0 || a.ledger > p.expiry+5 {
			return
		}
		s.pause(s.t.Context(), random, 3)
	}
}

// askForResult asks about a payment that was sent and has no final answer, or no success for its seller's key.
func (r *run) askForResult(p *payment, random *rand.Rand) {
	if !r.chain.isOwedAnswer(p) {
		return
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); r.pause(r.t.Context(), random, 3) {
		if a := r.settle(r.t.Context(), p, p.key, random); a.err == nil && a.ErrorReason != x402.CodePending && a.ErrorReason != x402.CodeUnexpectedSettle {
			return
		}
	}
}

// together has each payment settled at once by a caller of its own.
func (s *scenario) together(all ...*payment) {
	var callers sync.WaitGroup
	for _, p := range all {
		random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
		callers.Go(func() { s.payAs(p, p.key, random) })
	}
	callers.Wait()
}

func (s *scenario) copies() {
	p := s.sign()
	if !p.needsKey() {
		p.key = ""
	}
	s.together(slices.Repeat([]*payment{p}, 2+s.random.IntN(9))...)
}

func (s *scenario) hangUp() {
	p := s.sign()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Duration(s.random.Int64N(int64(2*ledgerTime))))
	defer cancel()
	if s.settle(ctx, p, p.key, s.random); s.random.IntN(2) == 0 {
		s.pay(p)
	}
}

// observeSend notes that an authorization is now public, and lets its scenario react.
func (r *run) observeSend(request sandbox.Request) sandbox.Fault {
	var params protocol.SendTransactionRequest
	var envelope xdr.TransactionEnvelope
	if err := cmp.Or(json.Unmarshal(request.Params, &params), xdr.SafeUnmarshalBase64(params.Transaction, &envelope)); err != nil {
		r.t.Errorf("a replica sent something that is no transaction: %v", err)
		return sandbox.NoFault
	}
	p, first := r.chain.markSent(envelope)
	if p == nil {
		return sandbox.NoFault
	}
	if first && p.onSent != nil {
		p.onSent(envelope)
	}
	return p.sendFault
}

// later acts once the network has reached a ledger.
func (s *scenario) later(sequence uint32, act func()) {
	s.tasks.Go(func() {
		for s.network.Latest().Sequence < sequence {
			if !s.wait(s.t.Context(), 1) {
				return
			}
		}
		act()
	})
}

// land has a stranger send the authorization. Nothing happens if it is spent, expired or unfunded, or needs our settling key.
func (s *scenario) land(envelope xdr.TransactionEnvelope) { _, _ = s.network.Land(envelope) }

func (s *scenario) strangerLands() {
	p := s.sign()
	p.onSent, p.sendFault = s.land, pick(s.random, sandbox.NoFault, sandbox.Swallowed, sandbox.Overloaded)
	s.pay(p)
}

func (s *scenario) strangerBumps() {
	p := s.sign()
	p.sendFault = pick(s.random, sandbox.NoFault, sandbox.Swallowed)
	p.onSent = func(ours xdr.TransactionEnvelope) {
		_, _ = s.network.Submit(s.network.Bump(ours, s.network.NewAccount(0), 1_000_000)) // Ours may have landed.
	}
	s.pay(p)
}

// censored never lets our transaction through. A stranger may land it at the last moment.
func (s *scenario) censored() {
	s.expireIn(8 + s.random.Uint32N(15))
	p := s.sign()
	p.sendFault = pick(s.random, sandbox.Swallowed, sandbox.Overloaded)
	if s.random.IntN(2) == 0 {
		p.onSent = func(ours xdr.TransactionEnvelope) { s.later(p.expiry-1, func() { s.land(ours) }) }
	}
	s.pay(p)
}

// emptied makes our transaction fail on chain. The payer may then refill its account and land the payment.
func (s *scenario) emptied() {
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
func (s *scenario) equalPayments() {
	s.expireIn(15)
	first := s.sign()
	s.terms.Nonce++
	second := s.sign()
	second.sendFault = sandbox.Swallowed
	s.together(first, second)
}

func (s *scenario) sharedNonce() {
	first := s.sign()
	s.terms.Amount++
	s.together(first, s.sign())
}

// spentNonce has the payer use the nonce for another amount, as soon as we have sent ours.
func (s *scenario) spentNonce() {
	p := s.sign()
	s.terms.Amount++
	other := s.network.Envelope(s.terms)
	p.onSent, p.sendFault = func(xdr.TransactionEnvelope) { s.land(other) }, pick(s.random, sandbox.NoFault, sandbox.Swallowed)
	s.pay(p)
}

// smartAccount may emit an event, cost more than the ceiling, or pass simulation and then refuse.
func (s *scenario) smartAccount() {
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
func (s *scenario) forged() {
	if s.random.IntN(2) == 0 {
		s.terms.From, s.terms.Payer = s.terms.Payer.Address(), s.sellers[0]
	} else {
		s.terms.Amount = funds + 1
	}
	p := s.sign()
	p.unpayable = true
	s.pay(p)
}
