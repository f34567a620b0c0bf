package facilitator

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// rebuilt returns the request with an envelope made from the chain alone.
func (w *world) rebuilt(request *x402.Request) *x402.Request {
	invoke := w.sponsored()[0].Envelope.Operations()[0].Body.InvokeHostFunctionOp
	text, err := xdr.MarshalBase64(stellar.CallEnvelope(*invoke.HostFunction.InvokeContract, invoke.Auth...))
	w.check(err)
	copied := *request
	copied.Payload.Payload = x402.TransactionPayload(text)
	return &copied
}

// guessable returns a payment whose envelope holds nothing that the chain will not show.
func (w *world) guessable() *x402.Request {
	request := w.payment()
	var envelope xdr.TransactionEnvelope
	w.check(xdr.SafeUnmarshalBase64(request.Payload.Transaction(), &envelope))
	invoke := envelope.Operations()[0].Body.InvokeHostFunctionOp
	text, err := xdr.MarshalBase64(stellar.CallEnvelope(*invoke.HostFunction.InvokeContract, invoke.Auth...))
	w.check(err)
	request.Payload.Payload = x402.TransactionPayload(text)
	return request
}

func TestSuccessIsKeptForTheKeyThatSentThePayment(t *testing.T) {
	w, r := begin(t)
	request, seller := w.guessable(), access.Caller{Subject: "key:seller"}
	r.uncollected(request, seller, "")

	for _, other := range []access.Caller{{}, {Subject: "key:stranger"}} {
		r.callAs(w.rebuilt(request), other, "").expect(x402.CodeIdempotencyConflict)
	}
	r.callAs(request, seller, "").expect("")
}

// A stuckCatalog holds up its replica's answers until it is closed.
type stuckCatalog chan struct{}

func (stuckCatalog) Preview(context.Context, x402.Sale) string           { return "" }
func (stuckCatalog) Enqueue(context.Context, pgx.Tx, ...x402.Sale) error { return nil }
func (c stuckCatalog) Record(context.Context, x402.Sale) string {
	<-c
	return ""
}

func TestCopyDoesNotOvertakeTheCallThatSentThePayment(t *testing.T) {
	stuck := make(stuckCatalog)
	w, slow := begin(t, func(c *Config, _ *NetworkConfig) { c.Catalog = stuck })
	quick := w.start(with(func(c *NetworkConfig) { c.HeadStart, c.AnswerTimeout = time.Hour, 100*time.Millisecond }))
	request, seller := w.guessable(), access.Caller{Address: "192.0.2.1"}
	first := slow.callAs(request, seller, "")
	w.untilQueued(1)
	w.untilSettled(1)

	// The success is there for the taking, and the copies leave it.
	copiers := []access.Caller{seller, {Address: "192.0.2.2"}}
	for _, caller := range copiers {
		quick.callAs(request, caller, "").expect(x402.CodePending)
	}
	close(stuck)
	first.expect("")
	for _, caller := range copiers {
		quick.callAs(request, caller, "").expect(x402.CodeAlreadySettled)
	}
}

func TestKeylessRetryGoesBeforeAnotherAddress(t *testing.T) {
	w, r := begin(t)
	request, seller := w.guessable(), access.Caller{Address: "192.0.2.1"}
	lost := r.callAs(request, seller, "")
	w.untilQueued(1)
	lost.hangUp()
	other := r.callAs(request, access.Caller{Address: "192.0.2.2"}, "")
	w.untilSettled(1)
	r.callAs(request, seller, "").expect("")
	other.expect(x402.CodeAlreadySettled)
}

func TestKeylessSellerCollectsFromAnotherAddress(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	lost := r.callAs(request, access.Caller{Address: "192.0.2.1"}, "")
	w.untilQueued(1)
	lost.hangUp()
	r.callAs(request, access.Caller{Address: "192.0.2.2"}, "").finish("")
}

// uncollected lands a payment whose sender has left.
func (r *replica) uncollected(request *x402.Request, caller access.Caller, idempotencyKey string) {
	lost := r.callAs(request, caller, idempotencyKey)
	r.world.untilQueued(1)
	lost.hangUp()
	lost.expect(x402.CodePending)
	r.world.untilSettled(1)
}

func TestAnotherAddressMustKnowWhatWasBought(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.HeadStart = 0 }))
	request, other := w.guessable(), access.Caller{Address: "192.0.2.2"}
	request.Payload.Resource = []byte(`{"url":"https://seller.test/report?id=7"}`)
	r.uncollected(request, access.Caller{Address: "192.0.2.1"}, "")

	guess := w.rebuilt(request)
	guess.Payload.Resource = nil
	r.callAs(guess, other, "").expect(x402.CodeIdempotencyConflict)
	r.callAs(request, other, "").expect("")
	r.callAs(guess, other, "").expect(x402.CodeAlreadySettled)
}

func TestPaymentIdentifierKeepsASuccessEvenFromTheSellersAddress(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.HeadStart = 0 }))
	identified := func(id string) []byte {
		return []byte(`{"payment-identifier":{"info":{"required":true,"id":"` + id + `"}}}`)
	}
	request := w.guessable()
	request.Payload.Extensions = identified("pay_7d5d747be160e280")
	r.uncollected(request, access.Caller{}, "")

	for _, extensions := range [][]byte{nil, identified("pay_0000000000000000")} {
		guess := w.rebuilt(request)
		guess.Payload.Extensions = extensions
		r.verifies(guess, x402.CodeNonceUsed)
		r.call(guess).expect(x402.CodeIdempotencyConflict)
	}
	r.call(request).expect("")
	// The buyer chose it, so it earns no second answer.
	r.call(request).expect(x402.CodeAlreadySettled)
}

func TestSuccessIsKeptForTheIdempotencyKeyThatSentThePayment(t *testing.T) {
	w, r := begin(t)
	request := w.guessable()
	r.uncollected(request, access.Caller{}, "secret")
	for _, key := range []string{"", "another"} {
		r.callAs(w.rebuilt(request), access.Caller{}, key).expect(x402.CodeAlreadySettled)
	}
	if c := r.callAs(request, access.Caller{}, "secret").expect(""); c.extensions != "" {
		t.Error("the first success is marked as a repeat")
	}
}

func TestSuccessThatNobodyHeardIsNotCalledHandedOut(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.HeadStart = 0 }))
	request := w.payment()
	r.uncollected(request, access.Caller{}, "")

	// The caller leaves while its success is being taken, and Postgres then fails to put it back.
	w.exec(`
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''no''; END';
		CREATE TRIGGER broken BEFORE UPDATE ON payments FOR EACH ROW WHEN (NEW.collector IS NULL) EXECUTE FUNCTION refuse()`)
	tx, err := w.db.Begin(t.Context())
	w.check(err)
	_, err = tx.Exec(t.Context(), `SELECT FROM payments FOR UPDATE`)
	w.check(err)
	left := r.call(request)
	waitfor.True(t, "the collection to start", func() bool {
		return w.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%SET collector%'`) > 0
	})
	left.hangUp()
	w.check(tx.Commit(t.Context()))
	left.expect(x402.CodePending)

	r.config.AnswerTimeout = 0
	r.call(request).expect(x402.CodePending)
	r.config.AnswerTimeout = time.Minute
	w.exec(`DROP TRIGGER broken ON payments`)
	r.call(request).expect("")
}

// The success is as it stands between a call that nobody heard and its putting back.
func TestSuccessBeingPutBackDoesNotGoToAStranger(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.HeadStart = 0 }))
	request, seller := w.guessable(), access.Caller{Address: "192.0.2.1"}
	request.Payload.Resource = []byte(`{"url":"https://seller.test/report?id=7"}`)
	r.uncollected(request, seller, "")
	id := w.record(request).ID
	w.exec(`UPDATE payments SET collector = 'unheard', collected_at = now()`)
	r.collector.undelivered.Store(id, "unheard")

	guess := w.rebuilt(request)
	guess.Payload.Resource = nil
	r.callAs(guess, access.Caller{Address: "192.0.2.2"}, "").expect(x402.CodeAlreadySettled)
	r.callAs(request, seller, "").expect("")
}

// Otherwise a buyer who settles first has a seller do its work again and again.
func TestVerifyRefusesASuccessThatItsCallerCannotCollect(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		sender, verifier access.Caller
		key, resource    string
		code             string
	}{
		"sent with an idempotency key": {key: "the buyer's", code: x402.CodeNonceUsed},
		"sent for another resource":    {sender: access.Caller{Address: "192.0.2.2"}, resource: "other", code: x402.CodeNonceUsed},
		"sent with another API key":    {sender: access.Caller{Subject: "key:buyer"}, verifier: access.Caller{Subject: "key:seller"}, code: x402.CodeNonceUsed},
		"sent from another address":    {sender: access.Caller{Address: "192.0.2.2"}},
		"an API key for /settle alone": {sender: access.Caller{Subject: "key:seller"}},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := begin(t)
			request := w.payment()
			request.Payload.Resource = []byte(`{"url":"https://seller.test/` + tt.resource + `"}`)
			r.uncollected(request, tt.sender, tt.key)
			request.Payload.Resource = []byte(`{"url":"https://seller.test/"}`)
			if got, _ := r.Verify(t.Context(), request, tt.verifier, ""); got.InvalidReason != tt.code {
				t.Errorf("got %+v, want code %q", got, tt.code)
			}
		})
	}
}

func TestASuccessTakenAndNotGivenIsMarkedInDoubt(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	r.uncollected(request, access.Caller{}, "secret")

	tx, err := w.db.Begin(t.Context())
	w.check(err)
	_, err = tx.Exec(t.Context(), `SELECT FROM payments FOR UPDATE`)
	w.check(err)
	first := r.callAs(request, access.Caller{}, "secret")
	waitfor.True(t, "the collection to start", func() bool {
		return w.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%SET collector%'`) > 0
	})
	first.hangUp()
	w.check(tx.Commit(t.Context()))
	if !x402.ReadExtensionResponses(first.expect(x402.CodePending).extensions).Souk.Settlement.InDoubt {
		t.Error("the seller would take the repeat that follows for another replica's success")
	}
	r.callAs(request, access.Caller{}, "secret").expect("")
}
