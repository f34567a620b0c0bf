package facilitator

import (
	"bytes"
	"context"
	"math/big"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/x402"
)

// Under a metered scheme the caller of Settle chooses the amount, and the buyer, who has the payload, could be
// that caller. So Verify claims the authorization for its own caller's secret, and only that secret can settle it.

const (
	// holdGrace is the ledgers for which a hold outlives its authorization, so that a zero charge can still be asked about.
	holdGrace         = 120
	holdPruneInterval = time.Minute
)

var (
	errNoSecret = scheme.Refuse(x402.CodeSecretMissing,
		"Send an API key, or a secret Idempotency-Key made up for this sale, to both /verify and /settle. Without one, the buyer could choose the charge.")
	errHeld = scheme.Refuse(x402.CodeAlreadyClaimed,
		"Another call has claimed this authorization. Do no work for it; the buyer must sign a new one.")
	errNotHolder = scheme.Refuse(x402.CodeNotClaimant,
		"This caller has not claimed the authorization. Send /settle the same payload, API key and Idempotency-Key as /verify.")
	errWaived      = scheme.Refuse(x402.CodeNonceUsed, "This authorization was used up by a charge of zero.")
	errOtherAmount = scheme.Refuse(x402.CodeIdempotencyConflict, "An earlier call to /settle chose another amount for this authorization. Repeat that request exactly.")
)

func (c *settleCall) hold() store.Hold {
	p := c.payment
	return store.Hold{
		ID: uuid.New(), Network: p.Network.ID, Payer: p.Payer, Nonce: p.Nonce, Digest: c.digest, Secret: c.secret, Expiration: p.Expiration,
		Asset: p.Asset.String(), Ceiling: p.Amount.String(), // Only a call for the ceiling stores a hold.
	}
}

// secrets are those whose holds this call may settle. A seller with an API key may add an idempotency key at /settle alone.
func (c *settleCall) secrets() [][]byte { return [][]byte{c.secret, c.caller.Secret("")} }

// verifyAndHold returns the extra of a valid answer, which docs/payments.md describes.
func (n *network) verifyAndHold(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string) (jsontext.Value, error) {
	call := newSettleCall(p, caller, idempotencyKey, time.Time{})
	switch {
	case call.secret == nil:
		return nil, errNoSecret
	case !p.IsForCeiling():
		return nil, scheme.Refuse(x402.CodeAcceptedMismatch, "At /verify the amount must be the ceiling that the buyer accepted.")
	}
	var extra struct {
		ExpiresInSeconds int    `json:"expiresInSeconds"`
		Repeat           bool   `json:"repeat,omitzero"`
		ChargedAmount    string `json:"chargedAmount,omitzero"`
	}
	spendable, verdict := n.checkPayable(ctx, p, caller)
	settled, err := n.checkRecord(ctx, p, caller, idempotencyKey, verdict)
	if settled != nil {
		extra.Repeat, extra.ChargedAmount = true, settled.Amount
	} else if err == nil {
		extra.ExpiresInSeconds = int(n.config.TimeToSettle(p, max(n.follower.Latest(), p.Since), n.follower.Interval()).Seconds())
		extra.Repeat, err = n.takeHold(ctx, call, spendable)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(extra)
}

// takeHold claims a verified authorization, and reports whether an earlier call with this idempotency key had.
// An API key alone claims it only once: a second call may be the buyer sending one payment to its seller twice.
func (n *network) takeHold(ctx context.Context, call *settleCall, spendable *big.Int) (repeat bool, err error) {
	wanted := call.hold()
	var held store.Hold
	err = retry.Within(ctx, databaseTimeout, func(ctx context.Context) (err error) {
		held, err = n.store.TakeHold(ctx, wanted, spendable, call.payment.Since)
		return err
	})
	switch {
	case err != nil || held.ID == wanted.ID:
		return false, err
	case held.State == "":
		return false, errFundsInFlight
	case held.State == store.Waived:
		return false, errWaived
	case call.hasIdempotencyKey && bytes.Equal(held.Secret, wanted.Secret) && bytes.Equal(held.Digest, wanted.Digest):
		return true, nil
	}
	return false, errHeld
}

// charge refuses a payment whose amount this call may not choose. Only a payment that
// has passed simulation may get here, or a forgery could take the hold of a real one.
func (n *network) charge(ctx context.Context, call *settleCall) error {
	var state store.HoldState
	err := retry.Within(ctx, databaseTimeout, func(ctx context.Context) (err error) {
		state, err = n.store.Charge(ctx, call.hold(), call.secrets(), call.payment.IsForCeiling())
		return err
	})
	switch {
	case err != nil || state == store.Charged:
		return err
	case state == store.Waived:
		return errOtherAmount
	}
	return errNotHolder
}

// waive settles a payment for zero. Nothing is sent, and no payment is stored: the hold alone keeps it from being used again.
func (n *network) waive(ctx context.Context, call *settleCall) (result, error) {
	p, witness := call.payment, n.collector.witness
	var waiver *store.Waiver
	var retried bool
	// Giving up could leave the success taken and nobody told.
	err := retry.Within(context.WithoutCancel(ctx), time.Until(call.deadline), func(ctx context.Context) error {
		state, err := witness.Decided(ctx)
		if err == nil {
			waiver, err = n.sendWaiver(ctx, call, state)
		}
		if err == nil && waiver.Granted {
			err = witness.Remember(state, store.StillWaived, n.id, p.Payer, p.Nonce)
		}
		retried = retried || err != nil
		return err
	})
	switch {
	case err != nil:
		return result{}, err
	case waiver.Granted && waiver.Repeat && !retried:
		return result{repeat: true, extensions: repeatHeader("souk")}, nil
	case waiver.Granted:
		return result{}, nil
	case waiver.State == store.Waived:
		return alreadySettled(""), nil
	case waiver.State == store.Held:
		return result{refusal: errWithheld, repeat: true}, nil
	case waiver.State == store.Charged:
		return result{}, errOtherAmount
	}
	return result{}, errNotHolder
}

func (n *network) sendWaiver(ctx context.Context, call *settleCall, state postgres.State) (*store.Waiver, error) {
	var batch pgx.Batch
	waiver := store.Waive(&batch, call.hold(), call.secrets(), call.token, state.LostAt)
	return waiver, n.collector.witness.Send(ctx, n.store.Pool, state, &batch)
}

// pruneHolds goes by ledgers and not by the clock, since an authorization outlives any halt of the network.
func (n *network) pruneHolds(ctx context.Context) {
	for retry.Sleep(ctx, holdPruneInterval) == nil {
		latest := n.follower.Latest()
		n.log.report(ctx, "prune_holds", n.store.PruneHolds(ctx, n.id, latest-min(latest, holdGrace)))
	}
}
