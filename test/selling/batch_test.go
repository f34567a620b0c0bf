package selling

import (
	"context"
	"io"
	"math/big"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

var instant = seller.Route{Options: []seller.Option{{Scheme: x402.SchemeExact}, {Scheme: x402.SchemeBatch}}}

func TestBatchSettlement(t *testing.T) {
	t.Parallel()
	newWorld(t).each(t, bothWays(map[string]func(*testing.T, *shop){
		"a tool takes vouchers":                    toolTakesVouchers,
		"a voucher is served once":                 voucherIsServedOnce,
		"a buyer who was charged is served":        chargedVoucherIsServed,
		"a buyer cannot speak for the seller":      buyerCannotCancel,
		"a replica neither serves nor cancels":     replicaNeitherServesNorCancels,
		"a call that ends unserved is cancelled":   unservedCallIsCancelled,
		"a charge is not raised to a least amount": voucherHasNoLeastCharge,
		"souk paywall takes them beside exact":     commandTakesVouchersBesideExact,
		"souk paywall keeps its keys in a crash":   commandKeepsItsKeysAcrossACrash,
		"souk paywall names each mistake":          commandNamesEachMistake,
	}, map[string]func(*testing.T, *shop){
		"vouchers pay beside exact":            vouchersPayBesideExact,
		"a failure frees its ceiling":          failureFreesItsCeiling,
		"a forgetful buyer is corrected":       forgetfulBuyerIsCorrected,
		"a stream is charged by its trailer":   voucherStreamIsChargedByItsTrailer,
		"parallel calls share the one channel": parallelCallsShareAChannel,
	}))
}

// A tab is a buyer's side of a payment channel, which signs whatever a test asks of it.
type tab struct {
	*shop
	channel channel.Channel
	terms   x402.Requirements
	key     channel.SessionKey
	tally   channel.Tally
	funded  bool
}

const deposit = 50 * price

func (s *shop) newTab(demand x402.PaymentRequired) *tab {
	b := &tab{shop: s, terms: demand.Accepts[len(demand.Accepts)-1], key: channel.DeriveSessionKey([]byte(s.payer.Seed()))}
	b.channel = harness.Must(channel.For(b.terms, stellar.MustAddress(s.payer.Address()), b.key.Address(), channel.Salt{}))
	return b
}

// openTab pays for one free call, which makes the deposit.
func (s *shop) openTab(url string) *tab {
	s.t.Helper()
	b := s.newTab(s.demand(url))
	s.wantGoods(b.call(url + "?charge=0"))
	return b
}

// next signs a call's voucher. The first comes with the deposit.
func (b *tab) next(ceiling int64) channel.Payload {
	voucher := b.key.Sign(b.tally.Next(b.channel.ID, channel.Units(ceiling), time.Now()))
	if b.funded {
		return b.channel.Payload(voucher)
	}
	b.funded = true
	entry := b.channel.Deposit(channel.Units(deposit)).Authorization(stellar.CredentialsV1, rand.Int64(), b.Latest().Sequence+200)
	harness.Check(stellar.Testnet.Sign(&entry, b.payer))
	return harness.Must(b.channel.DepositPayload(voucher, channel.Units(deposit), entry))
}

func (b *tab) payment(payload channel.Payload) *x402.Payload {
	return &x402.Payload{Version: x402.Version, Accepted: b.terms, Payload: payload.JSON()}
}

// note counts a call as its receipt says, or at its ceiling if it has none.
func (b *tab) note(payload channel.Payload, settlement x402.SettleResponse) {
	var receipt channel.Receipt
	_ = json.Unmarshal(settlement.Extra, &receipt) // The tally does not believe an empty one.
	b.tally.Charge(payload.Voucher, &receipt)
}

func (b *tab) call(url string) *buyer.Response {
	payload := b.next(price)
	got := b.send(url, b.payment(payload))
	b.note(payload, got.Settlement())
	return got
}

// close closes the channel at a route, and checks on the ledger what all of its calls came to.
func (b *tab) close(url string, want int64) {
	b.t.Helper()
	runs, earned := b.runs.Load(), b.earned()
	if got := b.send(url, b.payment(b.next(0))); !got.OK() || got.Settlement().Transaction == "" {
		b.t.Fatalf("closing got %d %s with %+v", got.Status, got.Body, got.Settlement())
	}
	b.wantTotals(earned+want, runs)
	if left := b.Balance(b.USDC(), b.payer.Address()); left != 100*price-b.earned() {
		b.t.Errorf("the buyer has %d after paying %d", left, b.earned())
	}
}

func vouchersPayBesideExact(t *testing.T, s *shop) {
	url := s.sell(instant, goodsAtTheirWord)
	s.wantGoods(s.send(url, s.sign(url)))
	b, total := s.openTab(url), int64(0)
	for query, want := range charges {
		got := b.call(url + query)
		s.wantGoods(got)
		if total += want; b.tally.Charged.Cmp(channel.Units(total)) != 0 || got.Settlement().Transaction != "" {
			t.Errorf("%q: charged %s in all, want %d and no transaction; got %+v", query, b.tally.Charged, total, got.Settlement())
		}
	}
	s.wantTotals(price, int32(2+len(charges)))
	b.terms.Amount = "1" // as at another of the seller's routes
	b.close(url, total)
}

func parallelCallsShareAChannel(_ *testing.T, s *shop) {
	const calls = 20
	var running, done sync.WaitGroup
	running.Add(calls)
	url := s.sell(instant, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "" {
			running.Done()
			running.Wait()
		}
		goodsAtTheirWord(w, r)
	})
	b, answers := s.openTab(url), make([]*buyer.Response, calls)
	payloads := make([]channel.Payload, calls)
	for i := range calls {
		payloads[i] = b.next(price)
		done.Go(func() { answers[i] = s.send(url, b.payment(payloads[i])) })
	}
	done.Wait()
	for i, got := range answers {
		s.wantGoods(got)
		b.note(payloads[i], got.Settlement())
	}
	b.close(url, calls*price)
}

func failureFreesItsCeiling(t *testing.T, s *shop) {
	url := s.sell(instant, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "fail" {
			http.Error(w, "no such city", http.StatusNotFound)
			return
		}
		goodsAtTheirWord(w, r)
	})
	unopened := s.newTab(s.demand(url))
	s.wantRefusal(unopened.call(url+"?fail"), http.StatusNotFound, "no such city")
	if left := s.Balance(s.USDC(), s.payer.Address()); left != 100*price {
		t.Errorf("a failed call made a deposit: %d is left", left)
	}
	b := s.openTab(url)
	s.wantRefusal(b.call(url+"?fail"), http.StatusNotFound, "no such city")
	if !b.tally.Charged.IsZero() {
		t.Errorf("the buyer was not told that the failure was free: it counts %s", b.tally.Charged)
	}
	s.wantGoods(b.call(url))
	b.close(url, price)
}

// A channel with a call in flight cannot be closed, so closing it shows that each was cancelled.
func unservedCallIsCancelled(t *testing.T, s *shop) {
	url := s.sell(instant, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "panic":
			panic(http.ErrAbortHandler)
		case "wait":
			<-r.Context().Done()
		default:
			goodsAtTheirWord(w, r)
		}
	})
	b := s.openTab(url)
	<-s.finished
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	breakOff := func(query string, body io.Reader) {
		if response, err := s.open(ctx, url+query, b.payment(b.next(price)), body); err == nil {
			response.Body.Close()
			t.Fatal(query, "was answered with", response.Status)
		}
		<-s.finished
	}
	breakOff("?panic", io.MultiReader(strings.NewReader("x"))) // With a body, the client does not repeat the request by itself.
	s.facilitator.Once("/verify", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		hangUp()
		server.ServeHTTP(w, r)
	})
	breakOff("?wait", nil)
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusOK, `{"success":false,"errorReason":"`+x402.CodeChannelUnread+`"}`))
	s.wantRefusal(b.call(url), http.StatusPaymentRequired, x402.CodeChannelUnread)
	b.close(url, 0)
}

func forgetfulBuyerIsCorrected(t *testing.T, s *shop) {
	url := s.sell(instant, goodsAtTheirWord)
	b := s.openTab(url)
	s.wantGoods(b.call(url))
	s.wantGoods(b.call(url))

	b.tally = channel.Tally{}
	stale := b.next(price)
	got := s.send(url, b.payment(stale))
	s.wantRefusal(got, http.StatusPaymentRequired, x402.CodeCumulativeMismatch)
	b.tally.Release(stale.Voucher)
	demand := harness.Must(got.Challenge())
	harness.Check(b.tally.Correct(b.channel, channel.State{}, harness.Must(channel.ParseExtra(demand.Accepts[1].Extra)).Correction))
	s.wantGoods(b.call(url))
	for _, option := range append(s.demand(url).Accepts, demand.Accepts[0]) {
		if strings.Contains(string(option.Extra), "channelState") {
			t.Errorf("the correction is also in %+v", option)
		}
	}
	b.close(url, 3*price)
}

func voucherStreamIsChargedByItsTrailer(t *testing.T, s *shop) {
	goOn := make(chan struct{})
	url := s.sell(instant, streamAtItsWord(goOn))
	b := s.newTab(s.demand(url))
	// Nothing leaves before a deposit has landed, or one balance could back any number of streams. So that call costs its ceiling.
	deposit := b.next(price)
	response := s.openStream(t.Context(), url+"?charge=0.0042", b.payment(deposit))
	b.note(deposit, receiptIn(response.Header))
	goOn <- struct{}{}
	harness.Must(io.ReadAll(response.Body))

	voucher := b.next(price)
	response = s.openStream(t.Context(), url+"?charge=0.0042", b.payment(voucher))
	goOn <- struct{}{}
	harness.Must(io.ReadAll(response.Body))
	b.note(voucher, receiptIn(response.Trailer))
	b.close(url, price+42_000)
}

func voucherIsServedOnce(_ *testing.T, s *shop) {
	url := s.sell(instant, goodsAtTheirWord)
	b := s.openTab(url)
	payment := b.payment(b.next(price))
	s.wantGoods(s.send(url, payment))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeVoucherUsed)
	s.wantRefusal(s.send(url+"?other", payment), http.StatusPaymentRequired, x402.CodeVoucherUsed)
	s.wantTotals(0, 2)
	b.close(url, price)
}

func chargedVoucherIsServed(_ *testing.T, s *shop) {
	s.config.RetryFor = time.Nanosecond
	url := s.sell(instant, goodsAtTheirWord)
	b := s.openTab(url)
	payment := b.payment(b.next(price))
	s.facilitator.Once("/settle", gatewaytest.LoseAnswer)
	s.wantRefusal(s.send(url, payment), http.StatusBadGateway, seller.CodeSettlementUnknown)
	s.wantGoods(s.send(url, payment))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeVoucherUsed)
	b.close(url, price)
}

func buyerCannotCancel(_ *testing.T, s *shop) {
	url := s.sell(instant, goodsAtTheirWord)
	b := s.openTab(url)
	cancelled, claimed := b.next(price), b.next(price)
	cancelled.Cancel, claimed.PendingID = true, "00"
	for _, payload := range []channel.Payload{cancelled, claimed} {
		s.wantRefusal(s.send(url, b.payment(payload)), http.StatusPaymentRequired, x402.CodeInvalidPayload)
	}
	s.wantTotals(0, 1)
}

func replicaNeitherServesNorCancels(t *testing.T, s *shop) {
	s.config.URL, s.config.Secret = "https://api.example.com", strings.Repeat("s", 32)
	route, goOn := seller.Route{Options: instant.Options, Unlisted: true}, make(chan struct{})
	one, other := s.sell(route, streamAtItsWord(goOn)), s.sell(route, goodsAtTheirWord)
	b := s.openTab(other)
	payment := b.payment(b.next(price))
	response := s.openStream(t.Context(), one, payment)
	s.wantRefusal(s.send(other, payment), http.StatusPaymentRequired, x402.CodeIdempotencyConflict)
	close(goOn)
	harness.Must(io.ReadAll(response.Body))
	b.close(other, price)
}

func voucherHasNoLeastCharge(_ *testing.T, s *shop) {
	s.config.Asset = stellar.Testnet.DefaultAsset()
	s.config.Asset.Min = big.NewInt(10_000)
	url := s.sell(instant, goodsAtTheirWord)
	b := s.openTab(url)
	s.wantGoods(b.call(url + "?charge=0.0000001"))
	b.close(url, 1)
}

func toolTakesVouchers(t *testing.T, s *shop) {
	url, client := s.sellTides(instant.Options...), s.buyer(s.payer)
	b := s.newTab(harness.Must(harness.Must(client.Send(t.Context(), callTide(url, `{}`), nil)).Challenge()))
	for _, call := range []struct {
		ceiling    int64
		name, want string
	}{{price, "Bergen", "noon"}, {price, "Madrid", "no such harbour"}, {price, "Bergen", "noon"}, {0, "Bergen", "closed"}} {
		payload := b.next(call.ceiling)
		got := harness.Must(client.Send(t.Context(), callTide(url, `{"name":"`+call.name+`"}`), &buyer.Payment{Payload: *b.payment(payload)}))
		if b.note(payload, got.Settlement()); !strings.Contains(string(got.Body), call.want) || !got.Settlement().Success {
			t.Fatalf("got %s with %+v, want %q", got.Body, got.Settlement(), call.want)
		}
	}
	s.wantTotals(2*40_000, 3)
}
