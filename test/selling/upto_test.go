package selling

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/paywall"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

var metered = seller.Route{Options: []seller.Option{{Scheme: x402.SchemeUpto}}}

func TestUpto(t *testing.T) {
	t.Parallel()
	newWorld(t).each(t, bothWays(map[string]func(*testing.T, *shop){
		"a handler sets the charge":                 handlerSetsTheCharge,
		"a sale that was settled first is served":   saleSettledFirstIsServed,
		"a tool sets the charge":                    toolSetsTheCharge,
		"the buyer cannot settle for nothing":       buyerCannotSettleForNothing,
		"a lost cheap answer buys no dear one":      lostCheapAnswerBuysNoDearOne,
		"one replica runs the handler":              oneReplicaRunsTheHandler,
		"a failed call is tried again":              failedCallIsTriedAgainWhereItFailed,
		"a new attempt forgets an old lost answer":  newAttemptForgetsAnOldLostAnswer,
		"a stream that never began costs nothing":   streamThatNeverBeganCostsNothing,
		"a stream's settlement outlasts its faults": streamSettlementOutlastsFaults,
		"a stopping paywall settles its streams":    stoppingPaywallSettlesItsStreams,
	}, map[string]func(*testing.T, *shop){
		"a header sets the charge":              headerSetsTheCharge,
		"a charge means nothing under exact":    chargeMeansNothingUnderExact,
		"a stream is settled by its trailer":    streamIsSettledByItsTrailer,
		"a hang-up costs the ceiling":           hangUpCostsTheCeiling,
		"a stream is cut before it expires":     streamIsCutBeforeItExpires,
		"a stream with no time left pays first": streamWithNoTimeLeftPaysFirst,
	}))
}

// goodsAtTheirWord are charged whatever the query says.
func goodsAtTheirWord(w http.ResponseWriter, r *http.Request) {
	w.Header()[seller.HeaderCharge] = r.URL.Query()["charge"]
	goods(w, r)
}

// streamAtItsWord sends a line, waits to go on, and ends with whatever charge the query says.
func streamAtItsWord(goOn <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", seller.HeaderCharge)
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		select {
		case <-goOn:
		case <-r.Context().Done():
		}
		fmt.Fprintln(w, "last")
		w.Header()[seller.HeaderCharge] = r.URL.Query()["charge"]
	}
}

var charges = map[string]int64{"?charge=0.0042": 42_000, "?charge=0": 0, "?charge=0.02": price, "?charge=cheap": price, "?charge=-1": price, "": price}

// A stream is a response that is closed when the test ends.
type stream struct{ *http.Response }

// openStream returns a paid stream whose first line has come.
func (s *shop) openStream(ctx context.Context, url string, payment *x402.Payload) stream {
	s.t.Helper()
	response, err := s.open(ctx, url, payment, nil)
	harness.Check(err)
	s.t.Cleanup(func() { response.Body.Close() })
	if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "first\n" {
		s.t.Fatalf("got %s %q, %v", response.Status, line, err)
	}
	return stream{response}
}

func receiptIn(header http.Header) (receipt x402.SettleResponse) {
	_ = x402.DecodeHeader(header.Get(x402.HeaderPaymentResponse), &receipt) // With none, it is no success.
	return receipt
}

func headerSetsTheCharge(t *testing.T, s *shop) {
	url, total := s.sell(metered, goodsAtTheirWord), int64(0)
	for query, want := range charges {
		got := s.send(url+query, s.sign(url))
		s.wantGoods(got)
		if total += want; s.earned() != total || got.Settlement().Amount != fmt.Sprint(want) || got.Header[seller.HeaderCharge] != nil {
			t.Errorf("%q: earned %d in all, want %d; got %v with %+v", query, s.earned(), total, got.Header, got.Settlement())
		}
	}
}

func chargeMeansNothingUnderExact(t *testing.T, s *shop) {
	goOn := make(chan struct{})
	url := s.sell(seller.Route{Options: []seller.Option{{Scheme: x402.SchemeExact}, {Scheme: x402.SchemeUpto}}}, streamAtItsWord(goOn))
	response := s.openStream(t.Context(), url+"?charge=0", s.sign(url))
	s.wantTotals(price, 1)
	close(goOn)
	if harness.Must(io.ReadAll(response.Body)); response.Trailer.Get(seller.HeaderCharge) != "" {
		t.Errorf("the buyer was shown %v", response.Trailer)
	}
}

func handlerSetsTheCharge(t *testing.T, s *shop) {
	s.config.Asset = s.newSeller().Network().DefaultAsset()
	s.config.Asset.Min = big.NewInt(10_000)
	url := s.sell(metered, func(w http.ResponseWriter, r *http.Request) {
		sale := seller.From(r.Context())
		if err := cmp.Or(sale.Charge("0.009"), sale.Charge(r.URL.RawQuery)); err != nil || !sale.Metered() {
			t.Error(err)
		}
		goods(w, r)
	})
	s.wantGoods(s.send(url+"?0.003", s.sign(url)))
	s.wantGoods(s.send(url+"?0.0000001", s.sign(url)))
	s.wantTotals(30_000+10_000, 2)
}

func saleSettledFirstIsServed(t *testing.T, s *shop) {
	url := s.sell(metered, func(w http.ResponseWriter, r *http.Request) {
		sale := seller.From(r.Context())
		harness.Check(sale.Charge("0.003"))
		if _, err := sale.Settle(); err != nil {
			t.Error(err)
		}
		if harness.Check(sale.Charge("0.004")); r.URL.RawQuery == "stream" {
			sale.Stream()
		}
		goods(w, r)
	})
	s.wantGoods(s.send(url, s.sign(url)))
	s.wantGoods(s.send(url+"?stream", s.sign(url)))
	s.wantTotals(2*30_000, 2)
}

func toolSetsTheCharge(t *testing.T, s *shop) {
	request, b := callTide(s.sellTides(metered.Options...), `{"name":"Bergen"}`), s.buyer(s.payer)
	demand := harness.Must(harness.Must(b.Send(t.Context(), request, nil)).Challenge())
	payment := harness.PayUntil(s.Latest().Sequence+200, demand, s.payer.Address(), s.payer).Payload
	if got := harness.Must(b.Send(t.Context(), request, &buyer.Payment{Payload: payment})); got.Settlement().Amount != "40000" {
		t.Errorf("got %s", got.Body)
	}
	s.wantTotals(40_000, 1)
}

func buyerCannotSettleForNothing(t *testing.T, s *shop) {
	goOn := make(chan struct{})
	url := s.sell(metered, streamAtItsWord(goOn))
	payment := s.sign(url)
	response := s.openStream(t.Context(), url+"?charge=0.0042", payment)
	free := x402.Request{Version: x402.Version, Payload: *payment, Requirements: payment.Accepted}
	free.Requirements.Amount = "0"
	if answer, _, err := (&x402.Client{URL: s.url}).Settle(t.Context(), free, "the buyer's own key"); err != nil || answer.Success {
		t.Errorf("got %+v, %v", answer, err)
	}
	close(goOn)
	harness.Must(io.ReadAll(response.Body))
	s.wantTotals(42_000, 1)
}

func lostCheapAnswerBuysNoDearOne(_ *testing.T, s *shop) {
	contexts := make(chan context.Context, 10)
	url := s.sell(metered, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(seller.HeaderCharge, []string{"0.001", "0.009", "0.001"}[s.runs.Load()-1])
		watched(contexts)(w, r)
	})
	payment := s.sign(url)
	s.hangUpWhileSettling(url, payment, contexts)
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, seller.CodeChargeExceedsPayment)
	s.wantGoods(s.send(url, payment))
	s.wantTotals(10_000, 3)
}

func oneReplicaRunsTheHandler(t *testing.T, s *shop) {
	s.config.URL = "https://api.example.com"
	route := seller.Route{Options: metered.Options, Unlisted: true}
	for _, s.config.Secret = range []string{"", strings.Repeat("s", 32)} {
		goOn := make(chan struct{})
		one, other := s.sell(route, streamAtItsWord(goOn)), s.sell(route, goods)
		payment := s.sign(one)
		response := s.openStream(t.Context(), one, payment)
		s.wantRefusal(s.send(other, payment), http.StatusPaymentRequired, "")
		close(goOn)
		harness.Must(io.ReadAll(response.Body))
		s.wantRefusal(s.send(other, payment), http.StatusPaymentRequired, "")
	}
	s.wantTotals(2*price, 2)
}

func failedCallIsTriedAgainWhereItFailed(t *testing.T, s *shop) {
	s.config.URL, s.config.Secret = "https://api.example.com", strings.Repeat("s", 32)
	route := seller.Route{Options: metered.Options, Unlisted: true}
	other, one := s.sell(route, goods), s.sell(route, func(w http.ResponseWriter, r *http.Request) {
		if s.runs.Load() == 1 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		goods(w, r)
	})
	payment := s.sign(one)
	if got := s.send(one, payment); got.Status != http.StatusInternalServerError {
		t.Fatalf("got %d %s", got.Status, got.Body)
	}
	<-s.finished
	for range 2 {
		s.wantRefusal(s.send(other, payment), http.StatusPaymentRequired, "")
	}
	s.wantGoods(s.send(one, payment))
	s.wantRefusal(s.send(one, payment), http.StatusPaymentRequired, "")
	s.wantTotals(price, 2)
}

func newAttemptForgetsAnOldLostAnswer(_ *testing.T, s *shop) {
	s.config.URL, s.config.Secret, s.config.RetryFor = "https://api.example.com", strings.Repeat("s", 32), time.Nanosecond
	url := s.sell(seller.Route{Options: metered.Options, Unlisted: true}, goods)
	payment := s.sign(url)
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusBadGateway, ""))
	s.wantRefusal(s.send(url, payment), http.StatusBadGateway, "")
	<-s.finished
	// This shows that the call whose answer was lost took no success.
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusOK, `{"success":false,"errorReason":"`+x402.CodeChannelUnavailable+`"}`))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeChannelUnavailable)
	<-s.finished

	// Another replica, which has the same key, is told the success first.
	s.facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, facilitator http.Handler) {
		body, _ := io.ReadAll(r.Body)
		for _, replica := range []http.ResponseWriter{httptest.NewRecorder(), w} {
			r.Body = io.NopCloser(bytes.NewReader(body))
			facilitator.ServeHTTP(replica, r)
		}
	})
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeAlreadySettled)
}

func streamThatNeverBeganCostsNothing(t *testing.T, s *shop) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	url := s.sell(seller.Route{Options: metered.Options, Unlisted: true}, func(w http.ResponseWriter, r *http.Request) {
		sale := seller.From(r.Context())
		sale.Stream()
		hangUp()
		<-r.Context().Done()
		goods(w, r)
	})
	if response, err := s.open(ctx, url, s.sign(url), nil); err == nil {
		_ = response.Body.Close()
		t.Fatal("the buyer was answered")
	}
	<-s.finished
	s.wantTotals(0, 1)
}

func streamIsSettledByItsTrailer(t *testing.T, s *shop) {
	goOn := make(chan struct{})
	url, total := s.sell(metered, streamAtItsWord(goOn)), int64(0)
	for query, want := range charges {
		response := s.openStream(t.Context(), url+query, s.sign(url))
		if s.earned() != total || receiptIn(response.Header).Success {
			t.Errorf("%q was settled before it ended", query)
		}
		goOn <- struct{}{}
		rest, receipt := harness.Must(io.ReadAll(response.Body)), receiptIn(response.Trailer)
		if total += want; string(rest) != "last\n" || s.earned() != total || receipt.Amount != fmt.Sprint(want) || response.Trailer.Get(seller.HeaderCharge) != "" {
			t.Errorf("%q: earned %d in all, want %d; got %q and %+v in %v", query, s.earned(), total, rest, receipt, response.Trailer)
		}
	}
}

func streamSettlementOutlastsFaults(t *testing.T, s *shop) {
	goOn := make(chan struct{})
	url := s.sell(metered, streamAtItsWord(goOn))
	for _, fault := range []gatewaytest.Interceptor{
		gatewaytest.LoseAnswer, gatewaytest.Answer(http.StatusOK, `{"success":false,"errorReason":"`+x402.CodeContractUnavailable+`"}`),
	} {
		response := s.openStream(t.Context(), url+"?charge=0.001", s.sign(url))
		s.facilitator.Once("/settle", fault)
		goOn <- struct{}{}
		if harness.Must(io.ReadAll(response.Body)); !receiptIn(response.Trailer).Success {
			t.Errorf("got %+v", receiptIn(response.Trailer))
		}
	}
	s.wantTotals(20_000, 2)
}

func hangUpCostsTheCeiling(t *testing.T, s *shop) {
	url := s.sell(metered, streamAtItsWord(nil))
	ctx, hangUp := context.WithCancel(t.Context())
	s.openStream(ctx, url+"?charge=0.001", s.sign(url))
	hangUp()
	<-s.finished
	s.wantTotals(price, 1)
}

func stoppingPaywallSettlesItsStreams(t *testing.T, s *shop) {
	s.proxied = true
	handler := harness.Must(s.charge(seller.Route{Price: "0.01", TimeoutSeconds: 900, Options: metered.Options}, streamAtItsWord(nil)))
	listener := harness.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- paywall.Serve(ctx, listener, handler, 0) }()
	url := "http://" + listener.Addr().String()
	s.openStream(t.Context(), url, s.sign(url))
	stop()
	if err := <-stopped; err != nil || s.earned() != price {
		t.Errorf("stopped with %v, having earned %d", err, s.earned())
	}
}

// allow shortens the time that /verify gives for a settlement.
func (s *shop) allow(seconds int) {
	s.facilitator.Intercept(gatewaytest.Replace(`"expiresInSeconds":\d+`, `"expiresInSeconds":`+strconv.Itoa(seconds)))
}

func streamIsCutBeforeItExpires(t *testing.T, s *shop) {
	url := s.sell(metered, streamAtItsWord(nil))
	// On a slow machine a second may be over before the stream starts.
	for seconds := 1; ; seconds *= 2 {
		s.allow(seconds)
		before := s.earned()
		response := s.openStream(t.Context(), url, s.sign(url))
		if receiptIn(response.Header).Success {
			response.Body.Close()
			<-s.finished
			continue
		}
		rest, err := io.ReadAll(response.Body)
		if <-s.finished; err == nil || len(rest) > 0 || s.earned() != before+price {
			t.Errorf("got %q and %v, and earned %d; want a broken answer at the ceiling", rest, err, s.earned()-before)
		}
		return
	}
}

func streamWithNoTimeLeftPaysFirst(t *testing.T, s *shop) {
	url := s.sell(metered, streamAtItsWord(nil))
	s.allow(0)
	s.openStream(t.Context(), url+"?charge=0.001", s.sign(url)).Body.Close()
	s.wantTotals(price, 1)
}
