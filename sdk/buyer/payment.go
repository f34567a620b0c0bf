package buyer

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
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

// Sign authorizes the offer's transfer and nothing else, and checks in a
// simulation that it can be made.
func (b *Buyer) Sign(ctx context.Context, offer Offer) (*Payment, error) {
	return b.sign(ctx, offer, true)
}

// SignUnsimulated is Sign for a payment that no RPC may see yet. Some other
// facilitators than Souk refuse it for lacking a footprint.
func (b *Buyer) SignUnsimulated(ctx context.Context, offer Offer) (*Payment, error) {
	return b.sign(ctx, offer, false)
}

func (b *Buyer) sign(ctx context.Context, offer Offer, simulate bool) (*Payment, error) {
	if b.Signer == nil {
		return nil, fmt.Errorf("%w to pay %s with", ErrNoKey, offer.Price)
	}
	transfer := offer.transfer
	transfer.From, _ = stellar.ParseAddress(b.Signer.Address())
	if !transfer.From.IsAccount() && !transfer.From.IsContract() {
		return nil, errors.New("the signer's address is not a G or C address")
	}
	if transfer.From == transfer.To.Base() {
		return nil, errors.New("the payer's account is the seller's own")
	}
	health, err := offer.chain.RPC.Health(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrChain, err)
	}
	// V1 credentials are the kind that every facilitator reads.
	entry := transfer.Authorization(stellar.CredentialsV1, random(),
		health.LatestLedger+Lifetime(offer.Requirements.MaxTimeoutSeconds, health))
	if entry.Credentials.Address.Signature, err = b.Signer.SignAuthorization(ctx, offer.chain.Network, entry); err != nil {
		return nil, fmt.Errorf("sign the payment: %w", err)
	}
	envelope := stellar.CallEnvelope(transfer.Call(), entry)
	// The official facilitator throws without time bounds. These have no end: the authorization's expiry is what binds.
	envelope.V1.Tx.Cond = xdr.NewPreconditionsWithTimeBounds(&xdr.TimeBounds{})
	if simulate {
		if err := addResources(ctx, offer.chain.RPC, &envelope); err != nil {
			return nil, fmt.Errorf("cannot pay %s from %s: %w", offer.Price, transfer.From, err)
		}
	}
	// Facilitators replace the sequence number, so this one never reaches the chain.
	// It keeps a stranger from rebuilding the envelope and collecting what it bought.
	envelope.V1.Tx.SeqNum = xdr.SequenceNumber(random())
	encoded, err := xdr.MarshalBase64(envelope)
	if err != nil {
		return nil, fmt.Errorf("encode the payment: %w", err)
	}
	payload := x402.Payload{Version: x402.Version, Accepted: offer.Requirements, Payload: x402.TransactionPayload(encoded)}
	return &Payment{Payload: payload, Since: health.LatestLedger}, nil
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

// addResources fills in the footprint and fee that stock facilitators expect.
// They lie outside the signature; nothing else is taken from the simulation.
func addResources(ctx context.Context, rpc *stellarrpc.Client, envelope *xdr.TransactionEnvelope) error {
	simulation, err := rpc.Simulate(ctx, *envelope, protocol.AuthModeEnforce)
	if err != nil {
		return err
	}
	if simulation.Error != "" {
		return simulationError(simulation.Error)
	}
	var resources xdr.SorobanTransactionData
	if err := xdr.SafeUnmarshalBase64(simulation.TransactionDataXDR, &resources); err != nil {
		return fmt.Errorf("read the simulation: %w", err)
	}
	envelope.V1.Tx.Ext = xdr.TransactionExt{V: 1, SorobanData: &resources}
	envelope.V1.Tx.Fee += xdr.Uint32(simulation.MinResourceFee)
	return nil
}

// simulationError explains the errors of the Stellar Asset Contract.
func simulationError(text string) error {
	first, _, _ := strings.Cut(text, "\n")
	for code, meaning := range map[string]string{
		stellar.AssetAccountMissing:    "the payer's or the seller's account does not exist",
		stellar.AssetBalanceOutOfRange: "the payer's balance is too low, or the seller's trustline is full",
		stellar.AssetNotAuthorized:     "the issuer has not authorized the payer's or the seller's trustline",
		stellar.AssetTrustlineMissing:  "the payer or the seller has no trustline for the asset",
		"Error(Auth,":                  "the account does not exist, or this key alone cannot sign for it",
	} {
		if strings.Contains(first, code) {
			return errors.New(meaning)
		}
	}
	return fmt.Errorf("the transfer fails in simulation: %.200s", first)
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
