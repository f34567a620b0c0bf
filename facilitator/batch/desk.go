package batch

import (
	"context"
	"encoding/hex"
	"errors"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// readTimeout bounds a request's wait for the chain, with its turn at the RPC.
	readTimeout = 10 * time.Second
	// lookupsPerMinute bounds the RPC calls that one caller's refused vouchers cause, since their own rate limit is far higher.
	lookupsPerMinute = 300
)

// A Desk serves the scheme on one network, once Run is running. It implements facilitator.Desk.
type Desk struct {
	engine   facilitator.Engine
	network  stellar.Network
	pool     *pgxpool.Pool
	contract stellar.Address
	settlers []stellar.Address
	policy   policy
	now      func() time.Time

	writer  *writer
	lookups *ratelimit.Limiter
	due     chan struct{} // signalled when a seller's charges are worth redeeming
}

// NewDesk attaches a desk to an engine that serves the scheme. It does no I/O.
func NewDesk(engine facilitator.Engine, settings Settings) (*Desk, error) {
	c := engine.Config()
	policy, err := settings.policy(c.Network, c.Assets)
	if err != nil {
		return nil, err
	}
	policy.payoutLife = min(policy.payoutLife, time.Duration(c.MaxLifetimeSeconds)*time.Second)
	d := &Desk{
		engine: engine, network: c.Network, pool: c.Pool, contract: c.Contracts[x402.SchemeBatch], settlers: c.Settlers, policy: policy,
		now: time.Now, lookups: ratelimit.New(), due: make(chan struct{}, 1),
	}
	d.writer = newWriter(c.Network, c.Pool, engine.Witness(), func() time.Time { return d.now() })
	engine.Attach(x402.SchemeBatch, d)
	return d, nil
}

// Run does the background work until ctx ends. No outage makes it return.
func (d *Desk) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	tasks.Go(func() { d.writer.run(ctx) })
	tasks.Go(func() { d.keep(ctx) })
	tasks.Go(func() { d.announce(ctx) })
	tasks.Wait()
	return nil
}

// Supported returns what sellers copy into their terms.
func (d *Desk) Supported() jsontext.Value {
	supported := channel.Supported{
		Terms:          channel.Terms{FeesSponsored: true, Contract: d.contract, ReceiverAuthorizer: d.settlers[0], WithdrawDelay: uint32(d.policy.delay.Seconds())},
		VoucherManager: []string{channel.ManagedByFacilitator}, MinDeposits: map[string]channel.Amount{},
	}
	for asset, limits := range d.policy.limits {
		supported.MinDeposits[asset.String()] = limits.minDeposit
	}
	return encode(supported)
}

func encode(value any) jsontext.Value {
	encoded, _ := json.Marshal(value, json.Deterministic(true)) // The scheme's wire types always encode.
	return encoded
}

// Verify admits a call and reserves its ceiling. For a voucher on a known channel, that is one commit and no RPC call.
func (d *Desk) Verify(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string) (jsontext.Value, error) {
	t := d.newAttempt(p, caller, idempotencyKey)
	switch {
	case t.PendingID != "":
		return nil, scheme.Refuse(x402.CodeUnexpectedPendingID, "Only a seller adds pendingId, at /settle.")
	case t.Cancel:
		return nil, scheme.Refuse(x402.CodeUnexpectedCancel, "Only a seller adds cancel, at /settle.")
	case t.Type != channel.TypeRefund && t.charge.Cmp(t.Voucher.CallID.Ceiling()) != 0:
		return nil, scheme.Refuse(x402.CodeAcceptedMismatch, "At /verify, the amount must be the ceiling that the buyer accepted.")
	}
	if err := d.begin(ctx, t); err != nil {
		return nil, err
	}
	verified := channel.Verified{PendingID: hex.EncodeToString(t.token)}
	err := d.apply(ctx, t, func(e *entry) (err error) {
		if t.Type == channel.TypeRefund {
			verified.Snapshot = e.snapshot()
			return e.verifyRefund(t)
		}
		if verified.Repeat, err = e.verify(t); err == nil {
			left := e.call.heldUntil.Sub(e.now)
			if t.Deposit != nil {
				left = min(left, t.depositLife)
			}
			verified.Snapshot, verified.ExpiresInSeconds = e.snapshot(), int(left.Seconds())
		}
		return err
	})
	if err != nil {
		return t.correction, err
	}
	return encode(verified), nil
}

var errUnknownCharge = scheme.Refuse(x402.CodePending, "The facilitator's database did not say whether the call was charged. Send the same request again; do not sign another.")

// Settle charges a call, and gives its one success once that is committed.
func (d *Desk) Settle(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string) (answer facilitator.Answer, err error) {
	t := d.newAttempt(p, caller, idempotencyKey)
	if t.Type == channel.TypeRefund && t.Cancel {
		return answer, scheme.Refuse(x402.CodeUnexpectedCancel, "Verifying a refund reserves nothing, so there is nothing to cancel.")
	}
	t.resource = resourceKey(p.Request, caller.Subject)
	end := (*entry).settle
	switch err = d.begin(ctx, t); {
	case err != nil:
	case t.Type == channel.TypeRefund:
		end = (*entry).settleRefund
		answer.Transaction, err = d.landRefund(ctx, t)
	case t.Type == channel.TypeDeposit && !t.Cancel:
		answer.Transaction, err = d.landDeposit(ctx, t)
		if err == nil && answer.Transaction != "" {
			answer.Amount = t.Deposit.Amount.String()
		}
	}

	var receipt channel.Receipt
	if err == nil {
		err = d.apply(ctx, t, func(e *entry) (err error) {
			if answer.Repeat, err = end(e, t); err != nil {
				return err
			}
			if receipt = e.receipt(t); t.Type == channel.TypeRefund {
				answer.Amount = e.call.amount.String()
			}
			d.noteUnredeemed(*e.unredeemed, t.limits)
			return nil
		})
		if _, refused := errors.AsType[*scheme.Refusal](err); err != nil && !refused {
			d.engine.Report(ctx, "payment_channels", err)
			err = errUnknownCharge
		}
	}
	if err != nil {
		answer.Extra, answer.Repeat = t.correction, errors.Is(err, errSettled)
		return answer, err
	}
	answer.Extra = encode(receipt)
	return answer, nil
}

// begin does what must come before any change: for a deposit that is new, it asks the chain whether it would land.
func (d *Desk) begin(ctx context.Context, t *attempt) error {
	if err := d.checkOurs(t.request); err != nil || t.Deposit == nil {
		return err
	}
	return d.checkDeposit(ctx, t)
}

// apply commits a rule's change to the attempt's channel. If the rule refuses it for what
// may be an old view of the chain, the channel is read again and the rule has a second try.
func (d *Desk) apply(ctx context.Context, t *attempt, rule func(*entry) error) error {
	var outdated bool
	var pending *payout
	try := func(ctx context.Context) error {
		return d.writer.submit(ctx, &change{channel: t.channel, reading: t.reading, attempt: t, rule: func(e *entry) error {
			err := rule(e)
			outdated = errors.Is(err, errUnread) || errors.Is(err, errUnfunded) || errors.Is(err, errOtherNonce) && t.Voucher.RefundNonce > e.RefundNonce
			if pending, t.correction = e.payout, nil; errors.Is(err, errUnfunded) || errors.Is(err, errOtherNonce) || errors.Is(err, errUncovered) {
				t.correction = encode(e.correction())
			}
			return err
		}})
	}
	err := d.engine.Retry(ctx, try)
	if outdated && t.reading == nil && d.mayLookUp(t) {
		if err = d.readFor(ctx, t, 0, pending); err == nil {
			err = d.engine.Retry(ctx, try)
		}
	}
	return err
}

func (d *Desk) mayLookUp(t *attempt) bool {
	share := t.caller.Share("")
	return t.Type != channel.TypeVoucher || d.lookups.Take(share[0]+" "+share[1], ratelimit.PerMinute(lookupsPerMinute), 1, d.now()) == 0
}
