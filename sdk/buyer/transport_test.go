package buyer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// charge asks for the deal's terms, and settles each payment before it serves the request.
func (d *deal) charge(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if payload, paid := d.paymentIn(w, r); paid {
			d.settle(payload)
			serve(w, r)
		}
	}
}

// paymentIn answers with a 402 if the request has no payment.
func (d *deal) paymentIn(w http.ResponseWriter, r *http.Request) (payload x402.Payload, paid bool) {
	if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payload) == nil {
		return payload, true
	}
	set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: x402.Version, Accepts: []x402.Requirements{d.terms}})
	w.WriteHeader(http.StatusPaymentRequired)
	return payload, false
}

func (d *deal) serve(handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	d.t.Cleanup(server.Close)
	return server.URL
}

func (d *deal) received() int64 { return d.Balance(d.USDC(), d.terms.PayTo) }

func (d *deal) get(ctx context.Context, url string) (*http.Response, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	return (&http.Client{Transport: d.Buyer}).Do(req)
}

// fetch returns a response's status and body.
func (d *deal) fetch(url string) (string, error) {
	resp, err := d.get(d.t.Context(), url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

func goods(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "goods") }

func TestABodyIsSentWholeBothTimes(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	upload := strings.Repeat("0123456789", 100_000)
	var whole atomic.Int32
	url := d.serve(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == upload && r.Host == "shop.example" && r.Header.Get("X-Order") == "7" {
			whole.Add(1)
		}
		d.charge(goods)(w, r)
	})
	// This reader cannot be rewound.
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, io.MultiReader(strings.NewReader(upload)))
	req.Host = "shop.example"
	req.Header.Set("X-Order", "7")
	resp, err := (&http.Client{Transport: d.Buyer}).Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); string(body) != "goods" || resp.ContentLength != 5 || whole.Load() != 2 || d.received() != 100_000 {
		t.Errorf("got %q for %d, after %d whole requests", body, d.received(), whole.Load())
	}
	if len(req.Header) != 1 {
		t.Errorf("the caller's headers became %v", req.Header)
	}
}

func TestAStreamArrivesAsItIsWritten(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	read := make(chan struct{}, 3)
	resp, err := d.get(t.Context(), d.serve(d.charge(func(w http.ResponseWriter, r *http.Request) {
		for i := range 3 {
			fmt.Fprintln(w, i)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-read:
			case <-r.Context().Done():
			}
		}
		panic(http.ErrAbortHandler)
	})))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for i := range 3 {
		if !lines.Scan() || lines.Text() != strconv.Itoa(i) {
			t.Fatalf("line %d is %q: %v", i, lines.Text(), lines.Err())
		}
		read <- struct{}{}
	}
	if lines.Scan() || lines.Err() == nil || !strings.Contains(lines.Err().Error(), "broke off") {
		t.Errorf("a broken stream ended with %v", lines.Err())
	}
}

// It is not parallel, so every goroutine in RoundTrip is its own.
func TestAnAbandonedRequestLeavesNoGoroutine(t *testing.T) {
	d := openDeal(t, stellar.Testnet)
	endless := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			goods(w, r)
		}
	}
	silent := func(w http.ResponseWriter, r *http.Request) {
		goods(w, r)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
	for _, seller := range []http.HandlerFunc{endless, silent} {
		url := d.serve(d.charge(seller))
		for _, closes := range []bool{true, false} {
			ctx, cancel := context.WithCancel(t.Context())
			resp, err := d.get(ctx, url)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := io.ReadFull(resp.Body, make([]byte, 5)); err != nil || !isInRoundTrip() {
				t.Fatal("the exchange is not running: ", err)
			}
			if closes {
				resp.Body.Close()
			} else {
				cancel()
			}
			awaitEndOfRoundTrip(t)
			if _, err := io.ReadAll(resp.Body); err == nil || !closes && !errors.Is(err, context.Canceled) {
				t.Errorf("reading on: got %v", err)
			}
			cancel()
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := d.get(ctx, d.serve(d.charge(func(_ http.ResponseWriter, r *http.Request) { //nolint:bodyclose // There is no response.
		cancel()
		<-r.Context().Done()
	})))
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "the seller can collect") {
		t.Errorf("cancelled before the answer: got %v", err)
	}
	awaitEndOfRoundTrip(t)
}

func isInRoundTrip() bool {
	stacks := make([]byte, 1<<20)
	return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "(*Buyer).RoundTrip")
}

func awaitEndOfRoundTrip(t *testing.T) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); isInRoundTrip(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a goroutine is still in RoundTrip")
		}
	}
}

func TestARefusedPriceIsAnError(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	d.Max = "0.009"
	if got, err := d.fetch(d.serve(d.charge(goods))); !errors.Is(err, ErrPrice) || d.received() != 0 {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnyOtherAnswerIsAResponse(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	status := func(code int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			fmt.Fprint(w, body)
		}
	}
	for want, seller := range map[string]http.HandlerFunc{
		"200 free":         status(200, "free"),
		"204 ":             d.charge(status(204, "")),
		"402 by card only": status(402, "by card only"),
		"500 before":       status(500, "before"),
		"500 after":        d.charge(status(500, "after")),
		"402 refused":      d.charge(status(402, "refused")),
	} {
		if got, err := d.fetch(d.serve(seller)); got != want || err != nil {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	if d.received() != 300_000 {
		t.Errorf("three paid requests cost %d", d.received())
	}
}

func TestAChainOfRedirectsIsPaidForOnce(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	d.Signer = KeySigner{Key: d.NewAccount(100_000_000)}
	// Each letter of the path is a hop: f is free and p is paid.
	var code atomic.Int32
	hop := func(w http.ResponseWriter, r *http.Request) {
		if rest := r.URL.Path[2:]; rest != "" {
			http.Redirect(w, r, "/"+rest, int(code.Load()))
		} else {
			goods(w, r)
		}
	}
	url := d.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path[1] == 'p' {
			d.charge(hop)(w, r)
		} else if hop(w, r); r.Header.Get(x402.HeaderPaymentSignature) != "" {
			t.Error("the payment followed a redirect")
		}
	})
	for _, status := range []int32{301, 302, 303, 307, 308} {
		code.Store(status)
		for path, want := range map[string]string{"fp": "200 goods", "pf": "200 goods", "pp": "402 ", "pffp": "402 ", "fpfpp": "402 "} {
			before := d.received()
			if got, err := d.fetch(url + "/" + path); got != want || err != nil || d.received()-before != 100_000 {
				t.Errorf("%s by %d: got %q, %v for %d", path, status, got, err, d.received()-before)
			}
		}
	}
}

func TestTheBuyersOwnClientFollowsNoRedirect(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	d.HTTP = new(http.Client)
	url := d.serve(http.RedirectHandler(d.serve(d.charge(goods)), http.StatusTemporaryRedirect).ServeHTTP)
	if _, err := d.Buyer.Pay(t.Context(), Request{URL: url}); err == nil || d.received() != 0 {
		t.Errorf("paid %d: %v", d.received(), err)
	}
}

// inMemory serves every host without a connection.
type inMemory http.HandlerFunc

func (serve inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	serve(w, r)
	return w.Result(), nil
}

func TestPubnetIsNotPaidAfterARedirectOverPlainHTTP(t *testing.T) {
	d := newDeal(t, stellar.Pubnet, sandboxtest.Pubnet)
	d.HTTP = &http.Client{Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host == "shop.example" {
			http.Redirect(w, r, "https://other.example", http.StatusFound)
		} else {
			d.charge(goods)(w, r)
		}
	})}
	if _, err := d.fetch("http://shop.example"); err == nil || d.received() != 0 {
		t.Errorf("paid %d: %v", d.received(), err)
	}
	if got, err := d.fetch("https://shop.example"); got != "200 goods" {
		t.Errorf("got %q, %v", got, err)
	}
}
