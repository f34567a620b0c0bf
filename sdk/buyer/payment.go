package buyer

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// maxValidity caps how long a seller may hold an authorization before using it.
const maxValidity = 5 * time.Minute

// A Payment is a signed authorization. Whoever holds it can make its one
// transfer, until it expires.
type Payment struct {
	Payload x402.Payload `json:"payload"`
	// Unknown holds the members of the accepted option that Payload has no field for.
	Unknown jsontext.Value `json:"unknown,omitzero"`
	// Since is a ledger at whose close the payment had not been made.
	Since uint32 `json:"since"`
}

// Sign authorizes the offer's payment and nothing else, after a simulation has shown that it can be made.
// For an account with one key that takes one RPC round trip, in which the RPC does not see the signature. Under the exact scheme,
// a second simulation, which has the signature, follows for any other payer, and for a transfer with an unusually high fee.
func (b *Buyer) Sign(ctx context.Context, offer Offer) (*Payment, error) {
	if offer.spend.Channel != nil {
		return nil, errors.New("only Pay and RoundTrip pay through a payment channel, since they see what each call costs")
	}
	spend, err := b.spendFor(offer)
	if err != nil {
		return nil, err
	}
	return schemes[offer.Requirements.Scheme].sign(ctx, b, offer.Requirements, spend)
}

// prepare simulates the spend's transfer unsigned, and sets the ledgers between which it is valid.
// A scheme's own reading of the chain goes alongside, in the same round trip.
func prepare(ctx context.Context, terms x402.Requirements, spend *Spend, alongside func()) (xdr.SorobanTransactionData, error) {
	var health protocol.GetHealthResponse
	var healthErr error
	var reading sync.WaitGroup
	reading.Go(func() { health, healthErr = spend.Chain.RPC.RecentHealth(ctx) })
	reading.Go(alongside)
	resources, ledger, err := simulate(ctx, *spend, protocol.AuthModeRecord)
	if reading.Wait(); err == nil && healthErr != nil {
		err = fmt.Errorf("%w: %w", ErrChain, healthErr)
	}
	spend.Since, spend.Expiration = ledger, ledger+Lifetime(terms.MaxTimeoutSeconds, health)
	return resources, err
}

// prepareThrough is prepare for a spend that a scheme's contract makes. It checks the contract's code meanwhile.
func prepareThrough(ctx context.Context, terms x402.Requirements, spend *Spend, contract stellar.Address, known stellar.WasmHash) error {
	var unknown error
	_, err := prepare(ctx, terms, spend, func() { unknown = checkCode(ctx, spend.Chain.RPC, contract, known) })
	return cmp.Or(unknown, err)
}

// checkCode returns ErrContract unless a contract runs the known code. Any other could keep what it is allowed to take.
func checkCode(ctx context.Context, rpc *stellarrpc.Client, contract stellar.Address, known stellar.WasmHash) error {
	entries, _, err := rpc.Entries(ctx, stellar.InstanceKey(contract))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrChain, err)
	}
	if entries[0] == nil {
		return fmt.Errorf("%w: %s is not deployed", ErrContract, contract)
	}
	if !known.RunBy(entries[0].Data) {
		return fmt.Errorf("%w: %s does not run the code %s", ErrContract, contract, known)
	}
	return nil
}

// spendFor adds the payer and a nonce to an offer.
func (b *Buyer) spendFor(offer Offer) (Spend, error) {
	if b.Signer == nil {
		return Spend{}, fmt.Errorf("%w to pay %s with", ErrNoKey, offer.Price)
	}
	spend := offer.spend
	if spend.Chain.RPC == nil || schemes[offer.Requirements.Scheme] == nil && spend.Channel == nil {
		return Spend{}, errors.New("the offer is not one that Choose returned, or its chain has no RPC")
	}
	spend.From, _ = stellar.ParseAddress(b.Signer.Address())
	if !spend.From.IsAccount() && !spend.From.IsContract() {
		return Spend{}, errors.New("the signer's address is not a G or C address")
	}
	if spend.From == spend.To.Base() {
		return Spend{}, errors.New("the payer's account is the seller's own")
	}
	spend.Nonce = random()
	return spend, nil
}

// authorize signs an entry with V1 credentials, the kind that every facilitator reads.
// It is the one place where a transfer is signed, so no payment escapes the budget.
func (b *Buyer) authorize(ctx context.Context, spend Spend, entry xdr.SorobanAuthorizationEntry) (_ xdr.SorobanAuthorizationEntry, err error) {
	if b.Budget != nil {
		if err := b.Budget.Reserve(ctx, spend); err != nil {
			return entry, fmt.Errorf("%w: %w", ErrBudget, err)
		}
	}
	if entry.Credentials.Address.Signature, err = b.Signer.SignAuthorization(ctx, spend.Chain.Network, entry); err != nil {
		return entry, fmt.Errorf("sign the payment: %w", err)
	}
	return entry, nil
}

func newPayment(terms x402.Requirements, spend Spend, payload jsontext.Value) *Payment {
	return &Payment{Payload: x402.Payload{Version: x402.Version, Accepted: terms, Payload: payload}, Since: spend.Since}
}

// random returns 63 bits that cannot be guessed.
func random() int64 {
	var bits [8]byte
	rand.Read(bits[:])
	return int64(binary.BigEndian.Uint64(bits[:]) >> 1)
}

// Lifetime turns the seller's timeout into ledgers. Facilitators refuse an authorization
// that lasts too long, and the official one rounds the recent time between ledgers up to whole
// seconds, which on Stellar mostly gives six. A much faster network, such as a
// sandbox, is taken to run at half its pace.
func Lifetime(timeoutSeconds int, health protocol.GetHealthResponse) uint32 {
	interval := stellarrpc.TargetInterval + time.Second
	if ledgers := health.LatestLedger - health.OldestLedger; ledgers > 0 && health.OldestLedgerCloseTime > 0 {
		span := time.Duration(health.LatestLedgerCloseTime-health.OldestLedgerCloseTime+1) * time.Second
		interval = min(interval, max(2*span/time.Duration(ledgers), time.Millisecond))
	}
	return uint32((validity(timeoutSeconds) + interval - 1) / interval)
}

func validity(timeoutSeconds int) time.Duration {
	return time.Duration(min(timeoutSeconds, int(maxValidity.Seconds()))) * time.Second
}

// Authorization returns the payer's authorization from the payment. It checks no signature.
// Through a payment channel, only a payment that carries a deposit has one.
func (p *Payment) Authorization() (landing.Authorization, error) {
	if p.Payload.Accepted.Scheme == x402.SchemeBatch {
		return depositIn(p)
	}
	scheme, ok := schemes[cmp.Or(p.Payload.Accepted.Scheme, x402.SchemeExact)]
	if !ok {
		return landing.Authorization{}, fmt.Errorf("the payment is in the unknown scheme %.40q", p.Payload.Accepted.Scheme)
	}
	authorization, err := scheme.authorization(p.Payload)
	authorization.Since = p.Since
	return authorization, err
}

// Confirm returns what the chain proves about a payment. While the payment is pending,
// it looks again until the timeout; with a zero timeout it looks once. The hint, which
// may be empty, is the transaction hash that the seller claims. It only saves work.
func (b *Buyer) Confirm(ctx context.Context, payment *Payment, hint string, timeout time.Duration) (landing.Outcome, error) {
	chain, err := b.chain(payment.Payload.Accepted.Network)
	if err != nil {
		return landing.Outcome{}, err
	}
	authorization, err := payment.Authorization()
	if err != nil {
		return landing.Outcome{}, err
	}
	finder, deadline := landing.NewFinder(chain.RPC, chain.Network), time.Now().Add(timeout)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		outcome, err := finder.Find(ctx, authorization, hint)
		if outcome.Status != landing.Pending && b.Budget != nil {
			b.Budget.Record(authorization, outcome)
		}
		if outcome.Status != landing.Pending || !time.Now().Before(deadline) {
			return outcome, err
		}
		if err := sleep(ctx, pause); err != nil {
			return outcome, err
		}
	}
}
