package selling

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestExact(t *testing.T) {
	t.Parallel()
	newWorld(t).each(t, map[string]func(*testing.T, *shop){
		"a route is sold and listed":               routeIsSoldAndListed,
		"a tool is sold and listed":                toolIsSoldAndListed,
		"a tool's error is free":                   toolErrorIsFree,
		"gin":                                      fitsGin,
		"a recovered panic leaks nothing":          recoveredPanicLeaksNothing,
		"a failure is free":                        failureIsFree,
		"a refused settlement leaks nothing":       refusedSettlementLeaksNothing,
		"lost calls are repeated":                  lostCallsAreRepeated,
		"an earlier transaction may win":           earlierTransactionMayWin,
		"a buyer who hung up is served once":       buyerWhoHungUpIsServedOnce,
		"hanging up buys only so many runs":        hangingUpBuysOnlySoManyRuns,
		"failures do not use up a paid answer":     failuresDoNotUseUpAPaidAnswer,
		"settling first buys only so many runs":    settlingFirstBuysOnlySoManyRuns,
		"a pending payment is served when it ends": pendingPaymentIsServedWhenItEnds,
		"an authorization runs one handler":        authorizationRunsOneHandler,
		"replicas serve a payment once":            replicasServeAPaymentOnce,
		"uploads and streams are not held":         uploadsAndStreamsAreNotHeld,
		"a hijack is settled first":                hijackIsSettledFirst,
		"an outage charges nothing":                outageChargesNothing,
	})
}

func routeIsSoldAndListed(t *testing.T, s *shop) {
	s.config.Name = "Weather"
	origin := s.sell(seller.Route{
		Method: "POST", Path: "/weather/{city}", Description: "Weather for a city",
		PathParams: seller.Shape{Example: object{"city": "Oslo"}},
		Body: seller.Shape{Example: object{"days": 2}, Schema: object{
			"type": "object", "properties": object{"days": object{"$ref": "#/$defs/count"}}, "$defs": object{"count": object{"type": "integer"}},
		}},
	}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=60")
		_, _ = io.WriteString(w, seller.From(r.Context()).Payer)
	})
	var keys []string
	var served x402.Served
	s.facilitator.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		keys = append(keys, r.Header.Get(x402.HeaderIdempotencyKey))
		_ = x402.DecodeHeader(r.Header.Get(x402.HeaderServed), &served) // Only /settle has it.
		server.ServeHTTP(w, r)
	})
	got := harness.Must(s.buyer(s.payer).Pay(t.Context(), buyer.Request{Method: "POST", URL: origin + "/weather/Bergen?private=1"})).Response
	if string(got.Body) != s.payer.Address() || got.Header.Get("Cache-Control") != "private, max-age=60" {
		t.Errorf("got %v %s", got.Header, got.Body)
	}
	if len(keys) != 2 || keys[0] == "" || keys[0] != keys[1] {
		t.Errorf("/verify and /settle had the keys %q", keys)
	}
	if served != (x402.Served{Method: "POST", URL: origin + "/weather/Bergen", Route: "/weather/:city"}) {
		t.Errorf("the books were told %+v", served)
	}
	if item := s.awaitListing(t, s.config.PayTo); item.Resource != origin+"/weather/:city" || item.ServiceName != "Weather" {
		t.Errorf("listed as %+v", item)
	}
	s.wantTotals(price, 1)
}

func failureIsFree(t *testing.T, s *shop) {
	url := s.sell(seller.Route{}, func(w http.ResponseWriter, r *http.Request) {
		switch s.runs.Load() {
		case 1:
			http.Error(w, "no such city", http.StatusNotFound)
		case 2:
			panic(http.ErrAbortHandler)
		default:
			goods(w, r)
		}
	})
	payment := s.sign(url)
	s.wantRefusal(s.send(url, payment), http.StatusNotFound, "no such city")
	// With a body, the client does not repeat the request by itself.
	if response, err := s.open(t.Context(), url, payment, io.MultiReader(strings.NewReader("x"))); err == nil {
		response.Body.Close()
		t.Error("a panic was answered")
	}
	s.wantTotals(0, 2)
	s.wantGoods(s.send(url, payment))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeAlreadySettled)
	s.wantTotals(price, 3)
}

func refusedSettlementLeaksNothing(t *testing.T, s *shop) {
	upstream := s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Download-Token", "secret")
		w.WriteHeader(http.StatusEarlyHints)
		goods(w, r)
	}))
	url := s.sell(seller.Route{}, httputil.NewSingleHostReverseProxy(harness.Must(url.Parse(upstream))).ServeHTTP)
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusBadRequest, `{"success":false,"errorReason":"insufficient_funds"}`))
	got := s.send(url, s.sign(url))
	s.wantRefusal(got, http.StatusPaymentRequired, x402.CodeInsufficientFunds)
	if got.Settlement().ErrorReason != x402.CodeInsufficientFunds {
		t.Errorf("the receipt is %+v", got.Settlement())
	}
	s.wantGoods(s.send(url, s.sign(url)))
}

func lostCallsAreRepeated(_ *testing.T, s *shop) {
	s.config.Secret = strings.Repeat("s", 32)
	url := s.sell(seller.Route{}, goods)
	faults := []gatewaytest.Interceptor{
		gatewaytest.LoseRequest, gatewaytest.Answer(http.StatusTooManyRequests, `{}`), gatewaytest.LoseAnswer, gatewaytest.Answer(http.StatusBadGateway, `down`),
	}
	s.facilitator.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch n := s.facilitator.Calls(r.URL.Path); {
		case r.URL.Path == "/verify" && n == 1, r.URL.Path == "/settle" && n <= len(faults):
			faults[n-1](w, r, server)
		default:
			server.ServeHTTP(w, r)
		}
	})
	s.wantGoods(s.send(url, s.sign(url)))
	s.wantTotals(price, 1)
}

// watched is goods, and shows the test each request's context.
func watched(contexts chan<- context.Context) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		contexts <- r.Context()
		goods(w, r)
	}
}

// A facilitator with no record sends a repeat as a second transaction, which loses to its first.
func earlierTransactionMayWin(_ *testing.T, s *shop) {
	s.config.RPC = s.buyer(s.payer).Chains[0].RPC
	url := s.sell(seller.Route{Unlisted: true}, goods)
	s.facilitator.Intercept(func(w http.ResponseWriter, r *http.Request, facilitator http.Handler) {
		const refusal = `{"success":false,"errorReason":%q,"transaction":%q}`
		switch {
		case r.URL.Path != "/settle":
			facilitator.ServeHTTP(w, r)
		case s.facilitator.Calls("/settle") == 1:
			recorder, landed := httptest.NewRecorder(), x402.SettleResponse{}
			facilitator.ServeHTTP(recorder, r)
			harness.Check(json.Unmarshal(recorder.Body.Bytes(), &landed))
			fmt.Fprintf(w, refusal, x402.CodePending, landed.Transaction)
		default:
			fmt.Fprintf(w, refusal, "settle_exact_stellar_transaction_failed", strings.Repeat("ab", 32))
		}
	})
	s.wantGoods(s.send(url, s.sign(url)))
	s.wantTotals(price, 1)
}

func buyerWhoHungUpIsServedOnce(_ *testing.T, s *shop) {
	contexts := make(chan context.Context, 10)
	url := s.sell(seller.Route{}, watched(contexts))
	payment := s.sign(url)
	s.hangUpWhileSettling(url, payment, contexts)
	s.wantTotals(price, 1)

	s.wantRefusal(s.send(url+"?other=1", payment), http.StatusPaymentRequired, x402.CodeIdempotencyConflict)
	s.wantRefusal(s.send(url, reencodings(payment)[0]), http.StatusPaymentRequired, x402.CodeIdempotencyConflict)
	s.wantGoods(s.send(url, payment))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeAlreadySettled)
	s.wantTotals(price, 2)
}

func hangingUpBuysOnlySoManyRuns(t *testing.T, s *shop) {
	started := make(chan struct{})
	url := s.sell(seller.Route{}, func(w http.ResponseWriter, r *http.Request) {
		started <- struct{}{}
		<-r.Context().Done()
		goods(w, r)
	})
	payment := s.sign(url)
	for range 4 {
		ctx, hangUp := context.WithCancel(t.Context())
		go func() { <-started; hangUp() }()
		if response, err := s.open(ctx, url, payment, nil); err == nil {
			response.Body.Close()
			t.Fatal("answered with", response.Status)
		}
		<-s.finished
	}
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeAlreadySettled)
	s.wantTotals(price, 4)
}

func failuresDoNotUseUpAPaidAnswer(t *testing.T, s *shop) {
	const failures = 6
	contexts := make(chan context.Context, 10)
	url := s.sell(seller.Route{}, func(w http.ResponseWriter, r *http.Request) {
		if run := s.runs.Load(); run > 1 && run <= 1+failures {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		watched(contexts)(w, r)
	})
	payment := s.sign(url)
	s.hangUpWhileSettling(url, payment, contexts)
	for range failures {
		if got := s.send(url, payment); got.Status != http.StatusBadGateway {
			t.Fatal("got", got.Status)
		}
	}
	s.wantGoods(s.send(url, payment))
	s.wantTotals(price, 2+failures)
}

func settlingFirstBuysOnlySoManyRuns(t *testing.T, s *shop) {
	url := s.sell(seller.Route{}, func(w http.ResponseWriter, r *http.Request) {
		if _, err := seller.From(r.Context()).Settle(); err != nil {
			t.Error(err)
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	payment := s.sign(url)
	for range 4 {
		s.send(url, payment)
	}
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeAlreadySettled)
	s.wantTotals(price, 4)
}

func pendingPaymentIsServedWhenItEnds(_ *testing.T, s *shop) {
	s.config.RetryFor = time.Nanosecond
	url := s.sell(seller.Route{}, goods)
	payment := s.sign(url)
	s.facilitator.Once("/settle", gatewaytest.LoseAnswer)
	s.wantRefusal(s.send(url, payment), http.StatusBadGateway, seller.CodeSettlementUnknown)
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusOK, `{"success":false,"errorReason":"settlement_pending","transaction":"ab"}`))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodePending)
	s.wantTotals(price, 1)
	s.wantGoods(s.send(url, payment))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeAlreadySettled)
	s.wantTotals(price, 2)
}

// reencodings returns other payments that spend the same authorization.
func reencodings(payment *x402.Payload) (all []*x402.Payload) {
	for _, edit := range []func(*xdr.Transaction){
		func(tx *xdr.Transaction) { tx.SeqNum++ },
		func(tx *xdr.Transaction) {
			call := tx.Operations[0].Body.InvokeHostFunctionOp
			decoy, credentials := call.Auth[0], *call.Auth[0].Credentials.Address
			credentials.Nonce++
			decoy.Credentials.Address = &credentials
			call.Auth = append([]xdr.SorobanAuthorizationEntry{decoy}, call.Auth...)
		},
	} {
		var envelope xdr.TransactionEnvelope
		harness.Check(stellar.Decode64(payment.Transaction(), &envelope))
		edit(&envelope.V1.Tx)
		other := *payment
		other.Payload = x402.TransactionPayload(harness.Must(xdr.MarshalBase64(envelope)))
		all = append(all, &other)
	}
	broken, bare := *payment, *payment
	broken.Payload, bare.Extensions = x402.TransactionPayload("\n"+payment.Transaction()), nil
	return append(all, &broken, &bare)
}

func authorizationRunsOneHandler(_ *testing.T, s *shop) {
	var url string
	var payment *x402.Payload
	var copies []*buyer.Response
	url = s.sell(seller.Route{}, func(w http.ResponseWriter, r *http.Request) {
		if s.runs.Load() == 1 {
			for _, other := range append(reencodings(payment), payment) {
				copies = append(copies, s.send(url, other))
			}
		}
		goods(w, r)
	})
	payment = s.sign(url)
	s.wantGoods(s.send(url, payment))
	for _, got := range copies {
		s.wantRefusal(got, http.StatusPaymentRequired, x402.CodeInProgress)
	}
	s.wantTotals(price, 1)
}

func replicasServeAPaymentOnce(t *testing.T, s *shop) {
	s.config.URL = "https://api.example.com"
	for _, s.config.Secret = range []string{"", strings.Repeat("s", 32)} {
		var verified, done sync.WaitGroup
		urls, answers := make([]string, 3), make([]*buyer.Response, 3)
		for i := range urls {
			verified.Add(1)
			urls[i] = s.sell(seller.Route{Unlisted: true}, func(w http.ResponseWriter, r *http.Request) {
				verified.Done()
				verified.Wait()
				goods(w, r)
			})
		}
		payment, served := s.sign(urls[0]), 0
		for i, url := range urls {
			done.Go(func() { answers[i] = s.send(url, payment) })
		}
		done.Wait()
		for _, got := range answers {
			if got.OK() {
				served++
			}
		}
		if served != 1 {
			t.Errorf("with the secret %q, %d replicas served the payment", s.config.Secret, served)
		}
		s.wantRefusal(s.send(s.sell(seller.Route{Unlisted: true}, goods), payment), http.StatusPaymentRequired, x402.CodeNonceUsed)
	}
	s.wantTotals(2*price, 6)
}

func uploadsAndStreamsAreNotHeld(t *testing.T, s *shop) {
	received, shown := make(chan string), make(chan struct{})
	url := s.sell(seller.Route{}, func(w http.ResponseWriter, r *http.Request) {
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			received <- lines.Text()
		}
		w.Header().Set("Trailer", "Checksum")
		_, _ = io.WriteString(w, "first\n")
		w.(http.Flusher).Flush()
		<-shown
		w.Header().Set("Checksum", "42")
	})
	upload, uploading := io.Pipe()
	go func() {
		_, _ = io.WriteString(uploading, "part\n")
		<-received
		uploading.Close()
	}()
	response, err := s.open(t.Context(), url, s.sign(url), upload)
	harness.Check(err)
	defer response.Body.Close()
	body := bufio.NewReader(response.Body)
	line := harness.Must(body.ReadString('\n'))
	s.wantTotals(price, 1)
	close(shown)
	if harness.Must(io.ReadAll(body)); line != "first\n" || response.Trailer.Get("Checksum") != "42" {
		t.Errorf("got %q and the trailers %v", line, response.Trailer)
	}
}

func hijackIsSettledFirst(t *testing.T, s *shop) {
	url := s.sell(seller.Route{}, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			defer conn.Close()
			s.wantTotals(price, 2)
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\ngoods")
		}
	})
	payment := s.sign(url)
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusOK, `{"success":false,"errorReason":"insufficient_funds"}`))
	s.wantRefusal(s.send(url, payment), http.StatusPaymentRequired, x402.CodeInsufficientFunds)
	if got := s.send(url, payment); string(got.Body) != "goods" {
		t.Errorf("got %d %s", got.Status, got.Body)
	}
}

func outageChargesNothing(_ *testing.T, s *shop) {
	url := s.sell(seller.Route{}, goods)
	payment := s.sign(url)
	for _, path := range []string{"/verify", "/settle"} {
		s.facilitator.Once(path, gatewaytest.Answer(http.StatusUnauthorized, `{"isValid":true,"success":true}`))
		s.wantRefusal(s.send(url, payment), http.StatusServiceUnavailable, seller.CodeFacilitatorUnavailable)
	}
	s.wantTotals(0, 1)
}
