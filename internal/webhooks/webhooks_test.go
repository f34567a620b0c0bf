package webhooks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/outbound/outboundtest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type world struct {
	*Service
	t *testing.T
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return &world{New(pgtest.Pool(t), outbound.Config{Policy: outbound.Policy{AllowLoopback: true}}), t}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) exec(sql string) {
	w.t.Helper()
	_, err := w.pool.Exec(w.t.Context(), sql)
	w.must(err)
}

func (w *world) count(from string) (n int) {
	w.t.Helper()
	w.must(w.pool.QueryRow(w.t.Context(), `SELECT count(*) FROM `+from).Scan(&n))
	return n
}

// work runs River and the dispatcher until the test ends.
func (w *world) work(change func(*jobs.Plan)) {
	plan := jobs.NewPlan()
	w.Register(plan)
	change(plan)
	queue, err := jobs.NewClient(w.pool)
	w.must(err)
	var running sync.WaitGroup
	running.Go(func() { _ = jobs.Run(w.t.Context(), w.pool, plan) })
	running.Go(func() { w.Dispatch(w.t.Context(), queue) })
	w.t.Cleanup(running.Wait)
}

func sellerNamed(id string) Seller {
	return Seller{Network: stellar.Testnet.ID, ID: id, ListingsOf: id}
}

func newSeller() Seller { return sellerNamed(keypair.MustRandom().Address()) }

func payment(payTo, subject string) *store.Payment {
	return &store.Payment{ID: uuid.New(), Network: stellar.Testnet.ID, PayTo: payTo, Subject: subject, Amount: "1", FinishedAt: new(time.Now())}
}

func (w *world) settle(payments ...*store.Payment) {
	w.t.Helper()
	w.must(pgx.BeginFunc(w.t.Context(), w.pool, func(tx pgx.Tx) error { return EnqueuePayments(w.t.Context(), tx, payments) }))
}

// A receiver is a seller's server. It verifies each request with the official library.
type receiver struct {
	*world
	seller Seller
	hook   Webhook

	mu       sync.Mutex
	ids      []string // webhook-id of each request
	payments []uuid.UUID
}

func (w *world) listen(seller Seller, answer http.HandlerFunc, events ...string) *receiver {
	w.t.Helper()
	r := &receiver{world: w, seller: seller}
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		var got struct {
			Data paymentData `json:"data"`
		}
		r.mu.Lock()
		verifier, err := standardwebhooks.NewWebhook(r.hook.Secret)
		if err := errors.Join(err, verifier.Verify(body, request.Header), json.Unmarshal(body, &got)); err != nil {
			w.t.Errorf("%s: %v", body, err)
		}
		r.ids, r.payments = append(r.ids, request.Header.Get("Webhook-Id")), append(r.payments, got.Data.ID)
		r.mu.Unlock()
		answer(rw, request)
	}))
	w.t.Cleanup(server.Close)
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	r.hook, err = w.add(w.t.Context(), seller, Registration{URL: server.URL, Events: events})
	w.must(err)
	return r
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func (r *receiver) requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ids)
}

// turn takes the webhook's turn, and returns it as its seller then sees it.
func (r *receiver) turn() Webhook {
	r.t.Helper()
	r.must(r.takeTurn(r.t.Context(), r.hook.ID))
	hooks, err := r.list(r.t.Context(), r.seller)
	r.must(err)
	return hooks[slices.IndexFunc(hooks, func(h Webhook) bool { return h.ID == r.hook.ID })]
}

func (w *world) makeAllDue() {
	w.exec(`UPDATE webhooks SET paused_until = now(); UPDATE webhook_messages SET due_at = now()`)
}

func TestEachSellerHearsOnlyOfItsOwnPayments(t *testing.T) {
	w, seller, other := newWorld(t), newSeller(), newSeller()
	muxed, err := xdr.MuxedAccountFromAccountId(seller.ID, 7)
	w.must(err)
	plain, keyed, elsewhere := payment(seller.ID, access.Public), payment(muxed.Address(), "key:1"), payment(other.ID, "key:1")
	plain.Payer = other.ID
	onPubnet := seller
	onPubnet.Network = stellar.Pubnet.ID
	wanted := map[*receiver][]uuid.UUID{
		w.listen(seller, status(200)):                   {plain.ID, keyed.ID},
		w.listen(other, status(204), PaymentSettled):    {elsewhere.ID},
		w.listen(sellerNamed("key:1"), status(200)):     {keyed.ID, elsewhere.ID},
		w.listen(seller, status(200), ListingPublished): nil,
		w.listen(onPubnet, status(200)):                 nil,
		// A self-service key hears of its owner's listings, and not of its owner's other payments.
		w.listen(Seller{Network: seller.Network, ID: "key:2", ListingsOf: seller.ID}, status(200)): nil,
	}
	w.settle(plain, keyed, elsewhere)
	for r, want := range wanted {
		hook := r.turn()
		if len(r.payments) != len(want) || slices.ContainsFunc(want, func(id uuid.UUID) bool { return !slices.Contains(r.payments, id) }) {
			t.Errorf("%+v heard of %v, want %v", r.seller, r.payments, want)
		}
		if hook.Pending != 0 || hook.Secret != "" || (hook.DeliveredAt != nil) != (want != nil) {
			t.Errorf("it is listed as %+v", hook)
		}
	}
}

func TestAFailedMessageIsRetriedUnderItsID(t *testing.T) {
	w, seller := newWorld(t), newSeller()
	answers := make(chan int, 3)
	r := w.listen(seller, func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Location", "/elsewhere")
		rw.WriteHeader(<-answers)
	})
	w.settle(payment(seller.ID, ""))
	for i, code := range []int{500, 307} {
		answers <- code
		if hook := r.turn(); hook.Pending != 1 || hook.LastError != fmt.Sprintf("It answered %d.", code) || r.requests() != i+1 {
			t.Fatalf("after %d requests it is %+v", r.requests(), hook)
		}
		if w.count(`webhook_messages WHERE due_at > created_at + interval '5 seconds'`) != 1 {
			t.Error("the retry does not wait")
		}
		w.makeAllDue()
	}
	answers <- 200
	if hook := r.turn(); hook.Pending != 0 || hook.LastError != "" || len(r.ids) != 3 || len(slices.Compact(r.ids)) != 1 {
		t.Errorf("it is %+v, after ids %q", hook, r.ids)
	}
}

func TestADeadWebhookIsProbedAndItsBacklogExpires(t *testing.T) {
	w, seller := newWorld(t), newSeller()
	busy := w.listen(seller, func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Retry-After", "999999")
		rw.WriteHeader(http.StatusTooManyRequests)
	})
	gone := w.listen(seller, status(http.StatusGone))
	for range 20 {
		w.settle(payment(seller.ID, ""))
	}
	busy.turn()
	if hook := busy.turn(); busy.requests() != batchSize || hook.Pending != 20 || w.count(`webhooks WHERE slow AND paused_until - now() BETWEEN '50 min' AND '1 hour'`) != 1 {
		t.Errorf("after %d requests it is %+v", busy.requests(), hook)
	}

	gone.turn()
	w.settle(payment(seller.ID, ""))
	w.exec(`UPDATE webhook_messages SET created_at = now() - interval '5 days' WHERE attempts > 0`)
	w.must(w.prune(t.Context()))
	if hook := gone.turn(); !hook.Disabled || hook.Dropped != 20 || hook.Pending != 0 || gone.requests() != batchSize {
		t.Errorf("after 410 it is %+v", hook)
	}
	if hook := busy.turn(); hook.Dropped != batchSize || hook.Pending != 21-batchSize {
		t.Errorf("after pruning it is %+v", hook)
	}
}

func TestAMessageOutlivesAnInterruptedDelivery(t *testing.T) {
	w, seller := newWorld(t), newSeller()
	doomed, crash := context.WithCancel(t.Context())
	r := w.listen(seller, func(http.ResponseWriter, *http.Request) { crash() })
	w.settle(payment(seller.ID, ""))
	if err := w.takeTurn(doomed, r.hook.ID); err == nil {
		t.Error("the turn was not interrupted")
	}
	if hook := r.turn(); len(r.ids) != 2 || r.ids[0] != r.ids[1] || hook.Pending != 0 {
		t.Errorf("it is %+v, after ids %q", hook, r.ids)
	}
}

func TestAJobThatDiedWithItsWorkerIsReplaced(t *testing.T) {
	w, seller := newWorld(t), newSeller()
	r := w.listen(seller, status(200))
	w.settle(payment(seller.ID, ""))
	queue, err := jobs.NewClient(w.pool)
	w.must(err)
	w.must(w.dispatch(t.Context(), queue))
	w.exec(`UPDATE river_job SET state = 'running', attempt = 1, attempted_at = now() - interval '2 minutes'`)
	w.must(w.dispatch(t.Context(), queue))
	if n := w.count(`river_job`); n != 1 {
		t.Fatalf("the webhook has %d jobs", n)
	}
	w.work(func(*jobs.Plan) {})
	waitfor.True(t, "the message", func() bool { return r.requests() == 1 })
}

func TestSlowWebhooksHoldUpNoOther(t *testing.T) {
	w := newWorld(t)
	hang := func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }
	var stuck []*receiver
	listen := func() {
		r := w.listen(newSeller(), hang)
		w.settle(slices.Repeat([]*store.Payment{payment(r.seller.ID, "")}, 100)...)
		stuck = append(stuck, r)
	}
	// Three that are known to be slow overfill their queue, and a new one has a backlog in the other.
	for range 3 {
		listen()
	}
	w.exec(`UPDATE webhooks SET slow = true`)
	listen()
	w.work(func(plan *jobs.Plan) {
		for _, name := range []string{promptQueue, slowQueue} {
			queue := plan.Queues[name]
			queue.MaxWorkers = 2
			plan.Queues[name] = queue
		}
	})
	held := func() (n int) {
		for _, r := range stuck {
			n += r.requests()
		}
		return n
	}
	waitfor.True(t, "the slow webhooks to be called", func() bool { return held() >= 3*batchSize })

	prompt := w.listen(newSeller(), status(200))
	w.settle(slices.Repeat([]*store.Payment{payment(prompt.seller.ID, "")}, 30)...)
	waitfor.True(t, "the prompt webhook's messages", func() bool { return prompt.requests() == 30 })
	if jobs := w.count(`river_job WHERE kind = 'webhook_turn' AND finalized_at IS NULL`); held() != 3*batchSize || jobs > 5 {
		t.Errorf("the slow webhooks hold %d requests, among %d jobs", held(), jobs)
	}
}

func TestAPaymentWaitsForNoWebhooksLock(t *testing.T) {
	w, seller := newWorld(t), newSeller()
	w.listen(seller, status(200))
	w.settle(payment(seller.ID, ""))
	tx, err := w.pool.Begin(t.Context())
	w.must(err)
	defer func() { w.must(tx.Rollback(t.Context())) }()
	_, err = tx.Exec(t.Context(), `DELETE FROM webhooks; DELETE FROM webhook_messages`)
	w.must(err)
	w.must(pgx.BeginFunc(t.Context(), w.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `SET LOCAL lock_timeout = '1ms'`)
		return errors.Join(err, EnqueuePayments(t.Context(), tx, []*store.Payment{payment(seller.ID, "")}))
	}))
}

func TestRegistrationsAreCheckedAndGuarded(t *testing.T) {
	w, seller := newWorld(t), newSeller()
	var internet outboundtest.Internet
	internet.Answer("shop.example.com", netip.MustParseAddr("127.0.0.1"))
	w.Service = New(w.pool, internet.Config())
	expect := func(code string, err error) {
		t.Helper()
		if refusal, ok := errors.AsType[*httpapi.Error](err); !ok || refusal.Code != code {
			t.Errorf("got %v, want %s", err, code)
		}
	}
	add := func(url string, events ...string) (Webhook, error) {
		return w.add(t.Context(), seller, Registration{URL: url, Events: events})
	}
	refuse := func(code, url string, events ...string) {
		t.Helper()
		_, err := add(url, events...)
		expect(code, err)
	}
	const shop = "https://shop.example.com/"
	for _, url := range []string{"", "https://", "http://shop.example.com", "https://localhost", "https://a:b@shop.example.com", shop + "#\x00", shop + strings.Repeat("a", 1000)} {
		refuse(httpapi.CodeBadRequest, url)
	}
	refuse(httpapi.CodeBadRequest, shop, "payment.setled")
	var hook Webhook
	for i := range maxPerSeller {
		var err error
		hook, err = add(fmt.Sprint(shop, i))
		w.must(err)
	}
	refuse(CodeExists, hook.URL)
	refuse(CodeLimit, shop)

	w.settle(payment(seller.ID, ""))
	if got := (&receiver{world: w, seller: seller, hook: hook}).turn(); got.LastError != "Its host is not public." || internet.Dialled() != nil {
		t.Errorf("it is %+v, after dialling %q", got, internet.Dialled())
	}
	expect(CodeNotFound, w.remove(t.Context(), newSeller(), hook.ID))
	w.must(w.remove(t.Context(), seller, hook.ID))
	w.must(w.prune(t.Context()))
	if n := w.count(`webhook_messages`); n != maxPerSeller-1 {
		t.Errorf("%d messages are left", n)
	}
}

func TestARevokedKeyLosesItsWebhooks(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"kept", "revoked"} {
		_, err := access.CreateKey(t.Context(), w.pool, access.Key{Name: name, Network: stellar.Testnet.ID})
		w.must(err)
	}
	keys, err := access.ListKeys(t.Context(), w.pool)
	w.must(err)
	kept := w.listen(sellerNamed(keys[0].Subject()), status(200))
	w.listen(sellerNamed(keys[1].Subject()), status(200))
	w.must(errors.Join(access.RevokeKey(t.Context(), w.pool, "revoked"), w.prune(t.Context())))
	if kept.turn(); w.count(`webhooks`) != 1 {
		t.Error("the revoked key's webhook is still there")
	}
}

// BenchmarkSellersWithNoWebhook is what one commit of 32 payments pays, savepoint included, beside 100,000 webhooks of others.
func BenchmarkSellersWithNoWebhook(b *testing.B) {
	ctx, pool := b.Context(), pgtest.Pool(b)
	_, err := pool.Exec(ctx, `
		INSERT INTO webhooks (id, network, seller, listings_of, url, events, secret)
		SELECT gen_random_uuid(), '', md5(n::text), md5(n::text), '', '{}', '' FROM generate_series(1, 100000) AS n; ANALYZE webhooks`)
	var payments []*store.Payment
	for range 32 {
		payments = append(payments, payment(newSeller().ID, access.Public))
	}
	err = errors.Join(err, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
		for b.Loop() {
			err = errors.Join(err, pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error { return EnqueuePayments(ctx, savepoint, payments) }))
		}
		return err
	}))
	if err != nil {
		b.Fatal(err)
	}
}
