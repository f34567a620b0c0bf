package facilitator

import (
	"errors"
	"testing"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func (r *replica) closePayment(request *x402.Request) error {
	ctx := r.world.t.Context()
	p, err := r.check(ctx, r.network, request)
	r.world.check(err)
	record, err := r.store.Find(ctx, stellar.Testnet.ID, p.Payer, p.Nonce)
	r.world.check(err)
	return r.ClosePayment(ctx, stellar.Testnet.ID, record.ID)
}

func (r *replica) closes(request *x402.Request, want error) {
	r.world.t.Helper()
	if err := r.closePayment(request); !errors.Is(err, want) {
		r.world.t.Errorf("closing gave %v, want %v", err, want)
	}
}

func (w *world) outwaitReservations() {
	_, err := w.db.Exec(w.t.Context(), `UPDATE payments SET finished_at = finished_at - $1::interval`, store.ReservedFor)
	w.check(err)
}

func TestAClosedPaymentIsNeverCollected(t *testing.T) {
	w, r := begin(t)
	keyed, plain, collected := w.payment(), w.payment(), w.payment()
	r.uncollected(keyed, access.Caller{}, "secret")
	r.send(plain).hangUp()
	w.untilSettled(2)
	r.pay(collected)

	r.closes(collected, ErrCollected)
	r.closes(plain, nil)
	r.closes(plain, nil)
	r.verifies(plain, x402.CodeNonceUsed)
	r.call(plain).expect(x402.CodeAlreadySettled)

	r.closes(keyed, ErrReserved)
	w.outwaitReservations()
	r.closes(keyed, nil)
	r.callAs(keyed, access.Caller{}, "secret").expect(x402.CodeAlreadySettled)
}

func TestOfClosingAndCollectingExactlyOneWins(t *testing.T) {
	w, r := begin(t)
	other := w.start()
	for i := range 6 {
		request, key := w.payment(), []string{"", "secret"}[i%2]
		lost := r.callAs(request, access.Caller{}, key)
		w.untilQueued(1)
		lost.hangUp()
		lost.expect(x402.CodePending)
		w.untilSettled(i + 1)
		w.outwaitReservations()

		repeat := other.callAs(request, access.Caller{}, key)
		err := r.closePayment(request)
		if <-repeat.done; repeat.Success && !errors.Is(err, ErrCollected) || !repeat.Success && err != nil {
			t.Fatalf("closing gave %v, and collecting %+v", err, repeat.SettleResponse)
		}
	}
}
