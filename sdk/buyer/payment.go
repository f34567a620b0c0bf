package buyer

import (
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

// Sign authorizes the offer's transfer and nothing else, after a simulation has shown that it can be made.
// For an account with one key that takes one RPC round trip, in which the RPC does not see the signature. A second
// simulation, which has the signature, follows for any other payer, and for a transfer with an unusually high fee.
func (b *Buyer) Sign(ctx context.Context, offer Offer) (*Payment, error) {
	spend, err := b.spendFor(offer)
	if err != nil {
		return nil, err
	}
	rpc := spend.Chain.RPC
	var health protocol.GetHealthResponse
	var healthErr error
	var archival xdr.StateArchivalSettings
	var reading sync.WaitGroup
	reading.Go(func() { health, healthErr = rpc.RecentHealth(ctx) })
	reading.Go(func() { archival, _ = rpc.RecentArchival(ctx) }) // Without them, the second simulation gives the fee.
	resources, ledger, err := simulate(ctx, spend, protocol.AuthModeRecord)
	if reading.Wait(); err != nil {
		return nil, err
	} else if healthErr != nil {
		return nil, fmt.Errorf("%w: %w", ErrChain, healthErr)
	}

	spend.Since, spend.Expiration = ledger, ledger+Lifetime(offer.Requirements.MaxTimeoutSeconds, health)
	entry, err := b.authorize(ctx, spend)
	if err != nil {
		return nil, err
	}
	// Only running them shows what a contract's check, or several signatures, cost.
	signatures, _ := entry.Credentials.Address.Signature.GetVec()
	hasOneKey := spend.From.IsAccount() && signatures != nil && len(*signatures) == 1
	if !hasOneKey || !fitToSignature(&resources, spend.Authorization, archival) {
		if resources, _, err = simulate(ctx, spend, protocol.AuthModeEnforce, entry); err != nil {
			return nil, err
		}
	}
	return newPayment(offer, spend, entry, &resources)
}

// SignUnsimulated is Sign for a payment that no RPC may see yet. Some other
// facilitators than Souk refuse it for lacking a footprint.
func (b *Buyer) SignUnsimulated(ctx context.Context, offer Offer) (*Payment, error) {
	spend, err := b.spendFor(offer)
	if err != nil {
		return nil, err
	}
	health, err := spend.Chain.RPC.Health(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrChain, err)
	}
	spend.Since, spend.Expiration = health.LatestLedger, health.LatestLedger+Lifetime(offer.Requirements.MaxTimeoutSeconds, health)
	entry, err := b.authorize(ctx, spend)
	if err != nil {
		return nil, err
	}
	return newPayment(offer, spend, entry, nil)
}

// spendFor adds the payer and a nonce to an offer.
func (b *Buyer) spendFor(offer Offer) (Spend, error) {
	if b.Signer == nil {
		return Spend{}, fmt.Errorf("%w to pay %s with", ErrNoKey, offer.Price)
	}
	spend := offer.spend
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

// authorize is the one place where anything is signed, so no payment escapes the budget.
func (b *Buyer) authorize(ctx context.Context, spend Spend) (entry xdr.SorobanAuthorizationEntry, err error) {
	if b.Budget != nil {
		if err := b.Budget.Reserve(ctx, spend); err != nil {
			return entry, fmt.Errorf("%w: %w", ErrBudget, err)
		}
	}
	// V1 credentials are the kind that every facilitator reads.
	entry = spend.Transfer.Authorization(stellar.CredentialsV1, spend.Nonce, spend.Expiration)
	if entry.Credentials.Address.Signature, err = b.Signer.SignAuthorization(ctx, spend.Chain.Network, entry); err != nil {
		return entry, fmt.Errorf("sign the payment: %w", err)
	}
	return entry, nil
}

func newPayment(offer Offer, spend Spend, entry xdr.SorobanAuthorizationEntry, resources *xdr.SorobanTransactionData) (*Payment, error) {
	envelope := stellar.CallEnvelope(spend.Call(), entry)
	tx := &envelope.V1.Tx
	// The official facilitator throws without time bounds. These have no end: the authorization's expiry is what binds.
	tx.Cond = xdr.NewPreconditionsWithTimeBounds(&xdr.TimeBounds{})
	if resources != nil {
		tx.Ext = xdr.TransactionExt{V: 1, SorobanData: resources}
		tx.Fee += xdr.Uint32(resources.ResourceFee)
	}
	// Facilitators replace the sequence number, so this one never reaches the chain.
	// It keeps a stranger from rebuilding the envelope and collecting what it bought.
	tx.SeqNum = xdr.SequenceNumber(random())
	encoded, err := xdr.MarshalBase64(envelope)
	if err != nil {
		return nil, fmt.Errorf("encode the payment: %w", err)
	}
	payload := x402.Payload{Version: x402.Version, Accepted: offer.Requirements, Payload: x402.TransactionPayload(encoded)}
	return &Payment{Payload: payload, Since: spend.Since}, nil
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
func (p *Payment) Authorization() (landing.Authorization, error) {
	invocation, err := stellar.ParseInvocation(p.Payload.Transaction())
	if err != nil {
		return landing.Authorization{}, fmt.Errorf("the payment is %w", err)
	}
	transfer, ok := stellar.TransferOf(invocation.Call)
	if !ok {
		return landing.Authorization{}, errors.New("the payment is not a transfer")
	}
	var found []landing.Authorization
	for _, entry := range invocation.Auth {
		if entry.Kind != stellar.AuthAddress {
			return landing.Authorization{}, errors.New("the payment has credentials that are not an address's")
		}
		if entry.Signer == transfer.From {
			found = append(found, landing.Authorization{Transfer: transfer, Nonce: entry.Nonce, Expiration: entry.Expiration, Since: p.Since})
		}
	}
	if len(found) != 1 {
		return landing.Authorization{}, errors.New("the payment does not carry exactly one authorization by its payer")
	}
	return found[0], nil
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
		select {
		case <-ctx.Done():
			return outcome, ctx.Err()
		case <-time.After(pause):
		}
	}
}
