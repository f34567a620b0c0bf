package seller

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// These tests need no verdict that is true. test/selling runs sellers against the real facilitator.

var payTo = keypair.MustRandom().Address()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A credulous facilitator calls every payment valid, and settles it as often as it is asked.
type credulous struct {
	extra atomic.Pointer[string] // for /supported, which fails if this is empty
}

func (f *credulous) Supported(context.Context) (x402.Supported, error) {
	extra := `{"areFeesSponsored":true,"maxTransactionFeeStroops":9}`
	if set := f.extra.Load(); set != nil {
		if extra = *set; extra == "" {
			return x402.Supported{}, errors.New("down")
		}
	}
	return x402.Supported{Kinds: []x402.Kind{{Version: x402.Version, Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Extra: jsontext.Value(extra)}}}, nil
}

func (*credulous) VerifyWithKey(context.Context, x402.Request, string) (x402.VerifyResponse, error) {
	return x402.VerifyResponse{IsValid: true}, nil
}

func (*credulous) Settle(context.Context, x402.Request, string) (x402.SettleResponse, string, error) {
	return x402.SettleResponse{Success: true}, "", nil
}

func newSeller(t testing.TB, facilitator Facilitator) *Seller {
	return must(New(t.Context(), Config{Facilitator: facilitator, PayTo: payTo, Logger: slog.New(slog.DiscardHandler)}))
}

var free = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func get(h http.Handler, url, payment string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequestWithContext(context.Background(), http.MethodGet, url, nil), httptest.NewRecorder()
	request.Header.Set(x402.HeaderPaymentSignature, payment)
	h.ServeHTTP(answer, request)
	return answer
}

func demandOf(h http.Handler, url string) []byte {
	return must(x402.DecodeBase64(get(h, url, "").Header().Get(x402.HeaderPaymentRequired)))
}

func typedDemand(h http.Handler, url string) x402.PaymentRequired {
	return must(x402.ReadDemand(demandOf(h, url))).PaymentRequired()
}

func signedPayment(h http.Handler) string {
	payer := keypair.MustRandom()
	transfer := stellar.Transfer{Asset: stellar.MustAddress(stellar.Testnet.USDC), From: stellar.MustAddress(payer.Address()), To: stellar.MustAddress(payTo), Amount: big.NewInt(1)}
	entry := transfer.Authorization(stellar.CredentialsV1, 1, 100)
	must(0, stellar.Testnet.Sign(&entry, payer))
	envelope := must(xdr.MarshalBase64(stellar.CallEnvelope(transfer.Call(), entry)))
	return must(x402.EncodeHeader(x402.Payload{Version: x402.Version, Accepted: typedDemand(h, "/").Accepts[0], Payload: x402.TransactionPayload(envelope)}))
}

func TestMistakesAreFoundAtStart(t *testing.T) {
	for want, config := range map[string]Config{
		"account to pay": {Facilitator: new(credulous), PayTo: "G123"},
		"facilitator":    {PayTo: payTo},
		"not a URL":      {Facilitator: new(credulous), PayTo: payTo, URL: "api.example.com"},
		"32 characters":  {Facilitator: new(credulous), PayTo: payTo, Secret: "short"},
	} {
		if _, err := New(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for want, route := range map[string]Route{
		"not an amount":         {Price: "$1"},
		"above zero":            {Price: "0"},
		"7 decimals":            {Price: "0.00000001"},
		"does not settle upto":  {Price: "1", Options: []Option{{Scheme: x402.SchemeUpto}}},
		"is not one of":         {Price: "1", Options: []Option{{Scheme: "barter"}}},
		"account to pay":        {Price: "1", Options: []Option{{PayTo: "me"}}},
		"from 10 to 3600":       {Price: "1", TimeoutSeconds: 5},
		"slash":                 {Price: "1", Path: "GET /"},
		"only the methods":      {Price: "1", Method: "get"},
		"form-data":             {Price: "1", BodyType: "xml"},
		"schema of input.query": {Price: "1", Query: Shape{Schema: jsontext.Value(`{`)}},
		"shorten the examples":  {Price: "1", Query: Shape{Example: object{"q": strings.Repeat("x", 8000)}}},
		"pathParams":            {Price: "1", Path: "/{id}", PathParams: Shape{Example: 7}},
	} {
		if _, err := newSeller(t, new(credulous)).Handler(route, free); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTheDemandNamesTheURLAsBuyersSeeIt(t *testing.T) {
	s := newSeller(t, new(credulous))
	h := http.StripPrefix("/v1", must(s.Handler(Route{Price: "1"}, free)))
	if got := typedDemand(h, `/v1/a%2Fb"?key=secret`).Resource.URL; got != `http://example.com/v1/a%2Fb"` {
		t.Errorf("got %s", got)
	}
	proxied := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("X-Forwarded-Proto", "https")
		h.ServeHTTP(w, r)
	})
	if got := typedDemand(proxied, "/v1/a").Resource.URL; got != "https://example.com/v1/a" {
		t.Errorf("got %s", got)
	}
	s.config.URL = "https://api.example.com"
	if got := typedDemand(h, "/v1/a").Resource.URL; got != "https://api.example.com/v1/a" {
		t.Errorf("got %s", got)
	}
}

func TestTermsFollowTheFacilitatorAndOutlastIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		facilitator := new(credulous)
		h := must(newSeller(t, facilitator).Handler(Route{Price: "1", Options: []Option{{Extra: object{"own": 1}}}}, free))
		if got := string(typedDemand(h, "/").Accepts[0].Extra); got != `{"areFeesSponsored":true,"own":1}` {
			t.Errorf("got %s", got)
		}
		for _, extra := range []string{`{"key":"rotated"}`, ""} {
			facilitator.extra.Store(&extra)
			time.Sleep(refreshInterval)
			get(h, "/", "")
			synctest.Wait()
			if got := string(typedDemand(h, "/").Accepts[0].Extra); got != `{"key":"rotated","own":1}` {
				t.Errorf("after %q, got %s", extra, got)
			}
		}
	})
}

func TestAPaymentIsServedOnceWhateverTheFacilitatorSays(t *testing.T) {
	s := newSeller(t, new(credulous))
	one, other := must(s.Handler(Route{Price: "1"}, free)), must(s.Handler(Route{Price: "1"}, free))
	payment := signedPayment(one)
	if got := fmt.Sprint(get(one, "/", payment).Code, get(one, "/", payment).Code, get(other, "/b", payment).Code); got != "200 402 402" {
		t.Error("got", got)
	}
}

func TestASaleCannotBeSettledAfterItsHandler(t *testing.T) {
	var sale *Sale
	h := must(newSeller(t, new(credulous)).Handler(Route{Price: "1"}, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { sale = From(r.Context()) })))
	get(h, "/", signedPayment(h))
	if _, err := sale.Settle(); !errors.Is(err, errServed) {
		t.Errorf("got %v", err)
	}
}

func TestNoSharedCacheKeepsAPaidAnswer(t *testing.T) {
	h := must(newSeller(t, new(credulous)).Handler(Route{Price: "1"}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range []string{"Cache-Control", "CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "Surrogate-Control", "X-Accel-Expires"} {
			w.Header().Set(name, "public, max-age=60")
		}
	})))
	header := get(h, "/", signedPayment(h)).Header()
	if header.Del(x402.HeaderPaymentResponse); fmt.Sprint(header) != "map[Cache-Control:[private, max-age=60]]" {
		t.Errorf("got %v", header)
	}
}

// FuzzPayment checks that no header is served without a receipt, and that one which is refused leaves nothing in memory.
func FuzzPayment(f *testing.F) {
	valid := must(x402.DecodeBase64(signedPayment(must(newSeller(f, new(credulous)).Handler(Route{Price: "1"}, free)))))
	for _, seed := range []string{string(valid), `null`, `{"x402Version":2,"accepted":{"scheme":"upto"},"payload":{"authorization":"AAAA"}}`, strings.Replace(string(valid), `"amount":"1`, `"amount":"2`, 1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payment []byte) {
		s := newSeller(t, new(credulous))
		answer := get(must(s.Handler(Route{Price: "1", Unlisted: true}, free)), "/", base64.StdEncoding.EncodeToString(payment))
		served, receipt := answer.Code == http.StatusOK, answer.Header().Get(x402.HeaderPaymentResponse)
		if served != (receipt != "") || served != (len(s.claims.bySpend) > 0) || answer.Code >= 500 {
			t.Errorf("got %d with the receipt %q and %d claims", answer.Code, receipt, len(s.claims.bySpend))
		}
	})
}

func BenchmarkUnpaid(b *testing.B) {
	h := must(newSeller(b, new(credulous)).Handler(Route{Price: "1", Query: Shape{Example: object{"q": strings.Repeat("x", 1000)}}}, free))
	request := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/", nil)
	for b.Loop() {
		h.ServeHTTP(httptest.NewRecorder(), request)
	}
}

// forgetful first answers pending with a header, and then with a success that it marks as a repeat.
type forgetful struct {
	credulous
	first string
	asked bool
}

func (f *forgetful) Settle(context.Context, x402.Request, string) (x402.SettleResponse, string, error) {
	if !f.asked {
		f.asked = true
		return x402.SettleResponse{ErrorReason: x402.CodePending}, base64.StdEncoding.EncodeToString([]byte(f.first)), nil
	}
	return x402.SettleResponse{Success: true}, base64.StdEncoding.EncodeToString([]byte(`{"souk":{"settlement":{"repeat":true}}}`)), nil
}

func TestARepeatedSuccessIsServedOnlyIfTheFirstMayHaveBeenOurs(t *testing.T) {
	for first, want := range map[string]int{`{"souk":{"settlement":{"inDoubt":true}}}`: http.StatusOK, `{}`: http.StatusPaymentRequired} {
		s := newSeller(t, &forgetful{first: first})
		s.config.Secret = strings.Repeat("s", MinSecretLength)
		h := must(s.Handler(Route{Price: "1"}, free))
		if got := get(h, "/", signedPayment(h)).Code; got != want {
			t.Errorf("after %s: got %d, want %d", first, got, want)
		}
	}
}
