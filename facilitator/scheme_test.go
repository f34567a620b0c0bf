package facilitator

import (
	"math/big"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// halfPrice is a second scheme. It settles as exact does, for half of what it calls authorized.
type halfPrice struct {
	exact.Scheme
	judged chan struct{}
}

func (halfPrice) Name() string { return "half-price" }

func (s halfPrice) CheckRequest(p *scheme.Payment, isOurs func(stellar.Address) bool) error {
	err := s.Scheme.CheckRequest(p, isOurs)
	p.AuthorizedAmount = new(big.Int).Lsh(p.Amount, 1)
	return err
}

func (s halfPrice) Judge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
	retry.Wake(s.judged)
	return s.Scheme.Judge(tx, a)
}

func TestASecondSchemeIsServedAndJudgesItsOwnPaymentsAfterACrash(t *testing.T) {
	second := halfPrice{judged: make(chan struct{}, 1)}
	serving := with(func(c *NetworkConfig) { c.Schemes = append(c.Schemes, second) })
	w, crashed := begin(t, serving)
	if kinds := crashed.Supported().Kinds; len(kinds) != 2 || kinds[1].Scheme != second.Name() {
		t.Errorf("supports %+v", kinds)
	}
	request := w.payment()
	request.Requirements.Scheme, request.Payload.Accepted.Scheme = second.Name(), second.Name()
	crashed.sendNowhere(request).hangUp()
	crashed.stop()
	w.SetFaults(nil)
	w.land(request)
	w.CloseLedger()

	w.start(serving).call(request).finish("")
	sale, err := LoadSale(t.Context(), w.db, w.record(request).ID)
	w.check(err)
	if terms := sale.Requirements; len(second.judged) == 0 || terms.Scheme != second.Name() || terms.Amount != strconv.Itoa(2*price) || sale.Amount != strconv.Itoa(price) {
		t.Errorf("judged %d times, and got %+v", len(second.judged), sale)
	}
}

// claim stores a payment with no transaction, as a scheme that claims at /verify would.
func (r *replica) claim(batch *pgx.Batch, request *x402.Request) *store.Payment {
	p, err := r.config.Check(request, r.sponsor.Owns)
	r.world.check(err)
	p.Since = r.world.Latest().Sequence
	record := newSettleCall(p, access.Caller{Subject: access.Public}, "", time.Time{}).record()
	record.ID = uuid.Must(uuid.NewV7())
	store.Claim(batch, record)
	return record
}

func TestAClaimWithNoTransactionIsDecidedByItsNonce(t *testing.T) {
	w, r := begin(t)
	landed, forgotten := w.payment(), w.expiringIn(4)
	var batch pgx.Batch
	r.claim(&batch, landed)
	r.claim(&batch, forgotten)
	w.check(w.db.SendBatch(t.Context(), &batch).Close())
	w.land(landed)
	r.call(landed).finish("")
	r.call(forgotten).finish(x402.CodeTransactionExpired)
	w.expectLedger(1, 0)
}

func TestOneTransactionCanCarryManyPayments(t *testing.T) {
	w, r := begin(t)
	r.stop()
	r.world = w
	ctx, ledger := t.Context(), w.Latest().Sequence
	var batch pgx.Batch
	first, second := r.claim(&batch, w.payment()), r.claim(&batch, w.payment())
	store.AddTransaction(&batch, uuid.Must(uuid.NewV7()), sponsor.Submission{Attempt: 1, Hash: "both", Envelope: []byte{}}, ledger, first.ID, second.ID)
	w.check(w.db.SendBatch(ctx, &batch).Close())

	open, err := r.store.Open(ctx, stellar.Testnet.ID)
	if err != nil || len(open) != 2 || open[0].Transaction != open[1].Transaction {
		t.Fatalf("got %+v, %v", open, err)
	}
	outcome := landing.Outcome{Hash: "both", Ledger: ledger + 1, Transfers: []int{0, 1}}
	settled, err := r.store.Settle(ctx, []store.Proof{{Payment: &open[0], Outcome: outcome}, {Payment: &open[1], Outcome: outcome}}, func(pgx.Tx, []*store.Payment) {})
	w.check(err)
	for i, p := range settled {
		if *p.TransferIndex != i || p.SettledBy() != "souk" {
			t.Errorf("got %+v", p)
		}
	}
}
