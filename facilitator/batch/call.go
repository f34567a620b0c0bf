package batch

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

// recoveryWindow is how long a success can be asked for again.
const recoveryWindow = 5 * time.Minute

// A call is a voucher that has been seen: a row of voucher_calls.
type call struct {
	id channel.CallID
	// heldUntil is when its ceiling stops being reserved. It is zero once the call has had its success.
	heldUntil time.Time
	// onDeposit is set if it was admitted on a deposit that had yet to land. The payload that settles it may have none.
	onDeposit bool
	// pendingID and secret tell who verified it. Both are nil if nobody did.
	pendingID, secret []byte
	amount            channel.Amount
	collector         []byte // the token that was given its success
	keepUntil         time.Time
}

func (c *call) isHeld(now time.Time) bool { return c != nil && now.Before(c.heldUntil) }

func (c *call) isOver() bool { return c != nil && c.collector != nil }

// An attempt is one call to /verify or /settle.
type attempt struct {
	*request
	payment *scheme.Payment
	caller  access.Caller
	// secret is nil for a caller with no key of either kind. The token is the same for two attempts only if they share
	// an idempotency key. Without one it is random, which still lets this attempt retry a commit whose answer was lost.
	secret, token     []byte
	hasIdempotencyKey bool
	limits            limits
	// barred refuses the call if it is new. One that has been admitted may still end.
	barred   error
	resource int64 // see resourceKey
	// depositLife is how long its deposit, if it has one, can still be sent.
	depositLife time.Duration

	// reading is set once the attempt has read its channel from the chain, and correction once a refusal has one.
	reading    *reading
	correction jsontext.Value
}

func (d *Desk) newAttempt(p *scheme.Payment, caller access.Caller, idempotencyKey string) *attempt {
	r := p.Parsed.(*request)
	return &attempt{
		limits: d.policy.limits[p.Asset], barred: cmp.Or(d.checkDelay(r), d.engine.CheckBlocks(p, caller)),
		request: r, payment: p, caller: caller, hasIdempotencyKey: idempotencyKey != "",
		secret: caller.Secret(idempotencyKey), token: caller.Secret(cmp.Or(idempotencyKey, rand.Text())),
	}
}

func isSame(stored, shown []byte) bool {
	return stored != nil && subtle.ConstantTimeCompare(stored, shown) == 1
}

func (t *attempt) isVerifierOf(c *call) bool {
	pendingID, _ := hex.DecodeString(t.PendingID)
	return c != nil && (isSame(c.pendingID, pendingID) || isSame(c.secret, t.secret) || isSame(c.secret, t.caller.Secret("")))
}

var (
	errUsed = scheme.Refuse(x402.CodeVoucherUsed, "This voucher has been shown before. Each call needs a new one.")
	errLost = scheme.Refuse(x402.CodeVoucherExpired,
		"The facilitator's database has lost data since this voucher was signed, so it may have been used. Sign a new one.")
	errSettled     = scheme.Refuse(x402.CodeAlreadySettled, "This voucher has been settled, and its one success belongs to another call.")
	errOtherCharge = scheme.Refuse(x402.CodeIdempotencyConflict, "This voucher was settled for another amount. Repeat that request exactly.")
	errNotVerifier = scheme.Refuse(x402.CodePendingIDMismatch,
		"Only the caller that verified this voucher can settle it so. Send the pendingId that /verify gave, or the same keys.")
)

// newCall returns the record of a voucher that has not been seen, unless its record could have been deleted or lost.
func (t *attempt) newCall(m moment) (*call, error) {
	signed := t.Voucher.CallID.Time()
	switch {
	case m.now.Sub(signed).Abs() > channel.ClockTolerance:
		return nil, scheme.Refuse(x402.CodeVoucherExpired, "The time in voucher.callId must be within %.0f s of %s. Check the buyer's clock, and sign a new voucher.",
			channel.ClockTolerance.Seconds(), m.now.UTC().Format(time.RFC3339))
	case m.mayHaveLost(t.Voucher.CallID):
		return nil, errLost
	}
	return &call{id: t.Voucher.CallID, heldUntil: m.now, keepUntil: signed.Add(channel.ClockTolerance + recoveryWindow)}, nil
}

// checkSettler refuses a caller that may not end a call, which may be nil, with this attempt's charge.
func (t *attempt) checkSettler(c *call, m moment) error {
	switch {
	case c.isOver() && !bytes.Equal(c.collector, t.token):
		return errSettled
	case c.isOver() && t.Type != channel.TypeRefund && c.amount.Cmp(t.charge) != 0:
		return errOtherCharge
	case c.isOver():
		return nil
	case m.mayHaveLost(t.Voucher.CallID):
		return errLost // Its charge may even have been redeemed.
	case t.isVerifierOf(c):
		return nil
	case t.Cancel || t.charge.Cmp(t.Voucher.CallID.Ceiling()) != 0 || c != nil && c.secret != nil:
		return errNotVerifier
	}
	return nil
}

// An entry is what a change sees and edits under a channel's lock. The edits of a change that refuses are dropped.
type entry struct {
	*account
	moment
	call *call // nil if the voucher has not been seen
	// unredeemed is the receiver's charges in this token, over all of its channels.
	unredeemed *channel.Amount
	// sold is set by a change that charges a call.
	sold bool
}

// reserve admits a call, and holds its ceiling for as long as the seller may take.
func (e *entry) reserve(t *attempt) error {
	c, err := t.newCall(e.moment)
	if err = cmp.Or(t.barred, err); err != nil {
		return err
	}
	var deposit channel.Amount
	if t.Deposit != nil {
		deposit, c.onDeposit = t.Deposit.Amount, true
	}
	ceiling := c.id.Ceiling()
	if err := e.checkAdmission(t.Voucher, ceiling, deposit, e.moment); err != nil {
		return err
	}
	// Reservations do not count towards the cap: a buyer can make them for nothing, and would shut the seller's other buyers out.
	if e.unredeemed.Add(ceiling).Exceeds(t.limits.maxUnredeemed) {
		return scheme.Refuse(x402.CodeReceiverCapReached, "A seller's unredeemed charges may come to %s at most. Try again when they have been redeemed.", t.limits.maxUnredeemed)
	}
	timeout := time.Duration(t.payment.Request.Requirements.MaxTimeoutSeconds) * time.Second
	e.call, c.heldUntil = c, e.now.Add(min(timeout, e.Delay()/4, time.Hour))
	c.keepFor(c.heldUntil)
	e.reserved, e.inFlight = e.reserved.Add(ceiling), e.inFlight+1
	e.keep(t.Voucher)
	return nil
}

func (c *call) keepFor(last time.Time) {
	if until := last.Add(recoveryWindow); until.After(c.keepUntil) {
		c.keepUntil = until
	}
}

// verify reserves a call for the caller. It reports whether the caller had done so before.
func (e *entry) verify(t *attempt) (repeat bool, err error) {
	switch {
	case e.call == nil:
		if err = e.reserve(t); err == nil {
			e.call.pendingID, e.call.secret = t.token, t.secret
		}
		return false, err
	case e.mayHaveLost(e.call.id):
		return false, errLost
	case e.call.isHeld(e.now) && bytes.Equal(e.call.pendingID, t.token):
		return t.hasIdempotencyKey, nil
	}
	return false, errUsed
}

// prepare is the part of settling that comes before any transaction. A call that was never verified is admitted here.
func (e *entry) prepare(t *attempt) error {
	if err := t.checkSettler(e.call, e.moment); err != nil || e.call != nil {
		return err
	}
	return e.reserve(t)
}

// settle charges a call and takes its one success. It reports whether the caller had done so before.
func (e *entry) settle(t *attempt) (repeat bool, err error) {
	if err := e.prepare(t); err != nil || e.call.isOver() {
		return t.hasIdempotencyKey, err
	}
	if !t.Cancel {
		if err := e.checkCharge(t); err != nil {
			return false, err
		}
		e.keep(t.Voucher)
		e.add(t.charge, e.now)
		*e.unredeemed, e.sold = e.unredeemed.Add(t.charge), true
	}
	e.call.amount = t.charge
	e.finish(t)
	return false, nil
}

func (e *entry) checkCharge(t *attempt) error {
	if !e.call.isHeld(e.now) {
		return e.checkAdmission(t.Voucher, t.charge, channel.Amount{}, e.moment)
	}
	// A reservation has its room, unless it counted on a deposit. If that never landed, it must not take the room of the others.
	var others channel.Amount
	if e.call.onDeposit {
		others = e.reserved.Sub(e.call.id.Ceiling())
	}
	return cmp.Or(e.checkOpen(t.Voucher, quartersToCharge, e.moment), e.checkRoom(t.Voucher, t.charge, others, channel.Amount{}))
}

// finish frees a call's reservation, and gives its success to this attempt.
func (e *entry) finish(t *attempt) {
	if e.call.isHeld(e.now) {
		e.reserved, e.inFlight = e.reserved.Sub(e.call.id.Ceiling()), e.inFlight-1
	}
	e.call.heldUntil, e.call.collector = time.Time{}, t.token
	e.call.keepFor(e.now)
}

func (e *entry) receipt(t *attempt) channel.Receipt {
	receipt := channel.Receipt{CommitmentID: t.Voucher.CallID, ChargeCount: e.period.calls, State: e.snapshot()}
	if t.Type != channel.TypeRefund {
		receipt.Charged = &t.charge
	}
	return receipt
}
