package paywall

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/openapi"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var payer, payee = stellar.AccountAddress([32]byte{1}), stellar.AccountAddress([32]byte{2})

// A facilitator accepts every payment. test/selling has the real one.
type facilitator struct {
	mu      sync.Mutex
	settled []string
}

func (*facilitator) Supported(context.Context) (x402.Supported, error) {
	return x402.Supported{Kinds: []x402.Kind{{Version: x402.Version, Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Extra: x402.SponsoredFees()}}}, nil
}

func (*facilitator) VerifyWithKey(context.Context, x402.Request, string) (x402.VerifyResponse, error) {
	return x402.VerifyResponse{IsValid: true, Payer: payer.String()}, nil
}

func (f *facilitator) Settle(_ context.Context, request x402.Request, _ string) (x402.SettleResponse, string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settled = append(f.settled, request.Requirements.Amount)
	return x402.SettleResponse{Success: true, Transaction: "hash", Network: stellar.Testnet.ID}, "", nil
}

type shop struct {
	*testing.T
	*facilitator
	url      string
	upstream *httptest.Server
}

// open starts a paywall in front of a handler, which is not asked for stellar.toml.
func open(t *testing.T, api http.HandlerFunc, changes ...func(*Config)) *shop {
	return openWithTOML(t, api, http.NotFound, changes...)
}

func openWithTOML(t *testing.T, api, toml http.HandlerFunc, changes ...func(*Config)) *shop {
	s := &shop{T: t, facilitator: new(facilitator)}
	s.upstream = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == tomlPath {
			toml(w, r)
		} else {
			api(w, r)
		}
	}))
	t.Cleanup(s.upstream.Close)
	config := Config{Seller: seller.Config{Facilitator: s.facilitator, PayTo: payee.String()}, Price: "0.01"}
	config.Upstream, _ = url.Parse(s.upstream.URL)
	for _, change := range changes {
		change(&config)
	}
	handler, err := New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(handler)
	// These stand for the real server's limits on a whole request.
	server.Config.ReadHeaderTimeout, server.Config.ReadTimeout, server.Config.WriteTimeout = time.Minute, time.Nanosecond, time.Nanosecond
	server.Config.IdleTimeout = time.Minute
	server.Start()
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func withFastAPI(t *testing.T) func(*Config) {
	operations, err := openapi.Read(t.Context(), "../openapi/testdata/fastapi.json")
	if err != nil {
		t.Fatal(err)
	}
	return func(c *Config) { c.Operations = operations }
}

func TestAPaidRouteIsNotFreeUnderAnotherServer(t *testing.T) {
	file := filepath.Join(t.TempDir(), "openapi.yaml")
	if err := os.WriteFile(file, []byte(`
openapi: 3.1.0
servers:
  - url: https://api.example.com/{version}
    variables: {version: {default: v2, enum: [v1, v2]}}
  - url: /beta/api
paths:
  /weather: {get: {}}
  /maps: {servers: [{url: /geo}, {url: /atlas}], get: {}}
`), 0o600); err != nil {
		t.Fatal(err)
	}
	operations, err := openapi.Read(t.Context(), file)
	if err != nil {
		t.Fatal(err)
	}
	s := open(t, func(http.ResponseWriter, *http.Request) {}, func(c *Config) { c.Operations, c.OtherRoutes = operations, OtherFree })
	for path, want := range map[string]int{
		"/v2/weather": 402, "/v1/weather": 404, "/beta/api/weather": 404, "/beta/api/docs": 200,
		"/geo/maps": 402, "/atlas/maps": 404, "/v2/maps": 200,
	} {
		if got := s.do(http.MethodGet, path, nil).StatusCode; got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
}

// An answer is a response that is closed when the test ends.
type answer struct{ *http.Response }

// do sends a request with headers, in pairs, spelt exactly as given.
func (s *shop) do(method, path string, body io.Reader, headers ...string) answer {
	s.Helper()
	request, _ := http.NewRequestWithContext(s.Context(), method, s.url+path, body)
	for i := 0; i < len(headers); i += 2 {
		request.Header[headers[i]] = []string{headers[i+1]}
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { response.Body.Close() })
	return answer{response}
}

func (s *shop) demand(method, path string, headers ...string) (demand x402.PaymentRequired) {
	s.Helper()
	response := s.do(method, path, nil, headers...)
	if err := x402.DecodeHeader(response.Header.Get(x402.HeaderPaymentRequired), &demand); err != nil {
		s.Fatalf("%s %s: %s with no demand", method, path, response.Status)
	}
	return demand
}

func (s *shop) payment(method, path string) string {
	terms := s.demand(method, path).Accepts[0]
	price, _ := stellar.ParseAmount(terms.Amount)
	transfer := stellar.Transfer{Asset: stellar.MustAddress(terms.Asset), From: payer, To: payee, Amount: price}
	entry := transfer.Authorization(stellar.CredentialsV1, rand.Int64(), 100)
	entry.Credentials.Address.Signature = payer.ScVal() // Only a facilitator reads it.
	envelope, _ := xdr.MarshalBase64(stellar.CallEnvelope(transfer.Call(), entry))
	header, _ := x402.EncodeHeader(x402.Payload{Version: x402.Version, Accepted: terms, Payload: x402.TransactionPayload(envelope)})
	return header
}

func (s *shop) buy(method, path string, body io.Reader, headers ...string) answer {
	s.Helper()
	return s.do(method, path, body, append(headers, x402.HeaderPaymentSignature, s.payment(method, path))...)
}

func (s *shop) expect(response answer, status int, text string) {
	s.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(body), text) {
		s.Errorf("%s: got %d %.300q, %v; want %d %q", response.Request.URL.Path, response.StatusCode, body, err, status, text)
	}
}

func (s *shop) expectSettled(amounts ...string) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if fmt.Sprint(s.settled) != fmt.Sprint(amounts) {
		s.Errorf("settled %v, want %v", s.settled, amounts)
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "%s %s://%s%s payer=%q", r.Method, r.Header.Get("X-Forwarded-Proto"), r.Host, r.RequestURI, r.Header.Values(HeaderPayer))
}

func TestOnePriceForEverything(t *testing.T) {
	s := open(t, echo)
	for _, method := range []string{"GET", "HEAD", "POST", "OPTIONS", "PROPFIND"} {
		if demand := s.demand(method, "/a/../b%2Fc"); demand.Accepts[0].Amount != "100000" || demand.Resource.URL != s.url+"/a/../b%2Fc" {
			t.Errorf("%s: %+v", method, demand)
		}
	}
	s.expect(s.buy("PUT", "/a%2Fb?q=1%202", nil), 200, "PUT "+s.url+`/a%2Fb?q=1%202 payer=["`+payer.String())
	s.expectSettled("100000")
}

func TestPricesAndDeclarationsComeFromTheFile(t *testing.T) {
	s := open(t, echo, withFastAPI(t))
	demand := s.demand("GET", "/weather/Lisbon")
	if r := demand.Resource; r.ServiceName != "Toolbox" || !strings.Contains(r.Description, "Tomorrow's weather") ||
		!strings.Contains(string(demand.Extensions), `"routeTemplate":"/weather/:city"`) || !strings.Contains(string(demand.Extensions), "imperial") {
		t.Errorf("got %+v with %s", r, demand.Extensions)
	}
	s.expect(s.buy("GET", "/weather/Lisbon", nil), 200, "/weather/Lisbon")
	s.expect(s.buy("POST", "/trees", nil), 200, "/trees")
	s.expect(s.do("GET", "/health", nil), 200, "payer=[]")
	s.expect(s.do("GET", "/docs", nil), 404, "not_found")
	s.expect(s.do("GET", "/weather/Lisbon", nil, x402.HeaderPaymentSignature, s.payment("POST", "/trees")), 402, seller.CodeTermsMismatch)
	s.expectSettled("500000", "100000")

	s = open(t, echo, withFastAPI(t), func(c *Config) { c.OtherRoutes = OtherFree })
	s.expect(s.do("GET", "/docs", nil), 200, "/docs")
	s = open(t, echo, withFastAPI(t), func(c *Config) { c.OtherRoutes = OtherPaid })
	s.expect(s.buy("GET", "/docs", nil), 200, "/docs")
	s.expectSettled("100000")
}

func TestABuyerCannotSpeakForThePaywall(t *testing.T) {
	forged := []string{"Authorization", "kept", "Connection", "Upgrade, X402-Payer, X-Forwarded-Proto"}
	for _, name := range []string{
		"X402-Payer", "x402_payer", "X402.Payer", "X402-Charge", "Payment_Signature", "X-Payment", "Upgrade", "HTTP2-Settings",
		"X-HTTP-Method-Override", "X_HTTP_METHOD", "X-Method-Override", "X-Original-URL", "X_Rewrite_URL", "X-Forwarded-Prefix",
		"X_Forwarded_Host", "X-Forwarded-Host", "SCRIPT_NAME", "Forwarded",
	} {
		forged = append(forged, name, "forged")
	}
	s := open(t, func(w http.ResponseWriter, r *http.Request) {
		if seen := fmt.Sprint(r.Header); strings.Contains(seen, "forged") || strings.Contains(seen, "Payment") ||
			strings.Contains(seen, "Upgrade") || !strings.Contains(seen, "kept") {
			t.Errorf("the upstream got %s", seen)
		}
		echo(w, r)
	}, withFastAPI(t))
	s.expect(s.buy("GET", "/ticks", nil, forged...), 200, `payer=["`+payer.String()+`"]`)
	s.expect(s.do("GET", "/health", nil, append(forged, x402.HeaderPaymentSignature, "forged")...), 200, "payer=[]")
}

func TestATrailerCannotNameThePayer(t *testing.T) {
	s := open(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %v", body, r.Trailer)
	}, withFastAPI(t))
	connection, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	fmt.Fprint(connection, "GET /health HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\nTrailer: X402-Payer\r\n\r\n"+
		"2\r\nhi\r\n0\r\nX402-Payer: forged\r\n\r\n")
	if answer, _ := io.ReadAll(connection); !strings.HasSuffix(string(answer), "hi map[]") {
		t.Errorf("got %q", answer)
	}
}

func TestFailuresCostNothing(t *testing.T) {
	s := open(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "bad input", http.StatusUnprocessableEntity)
	})
	s.expect(s.buy("POST", "/a", nil), 422, "bad input")
	s.upstream.Close()
	s.expect(s.buy("POST", "/a", nil), 502, CodeUpstreamFailed)
	s.expectSettled()
}

func TestAMethodFieldIsRefusedBeforeTheUpstreamReadsIt(t *testing.T) {
	s := open(t, func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			t.Errorf("the upstream read %q", body)
		}
	}, func(c *Config) {
		c.Operations = []openapi.Operation{{Method: "POST", Path: "/a", Price: "0"}, {Method: "PUT", Path: "/a"}}
	})
	s.expect(s.do("POST", "/a", strings.NewReader("_method=PUT")), 400, CodeAmbiguousRequest)
	s.expect(s.do("POST", "/a", strings.NewReader("\x1f\x8b"), "Content-Encoding", "gzip"), 400, CodeAmbiguousRequest)
}

func TestTheQueryPassesAsItWasWritten(t *testing.T) {
	s := open(t, echo)
	s.expect(s.buy("GET", "/a?ids=1;2;3&n=5", nil), 200, "?ids=1;2;3&n=5")
}

func TestABuyerWhoseUpstreamDiesGetsItsReceiptOrItsAnswer(t *testing.T) {
	for _, written := range []string{"", "ans"} {
		var calls atomic.Int32
		s := open(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "6")
			if calls.Add(1) > 1 {
				fmt.Fprint(w, "answer")
				return
			}
			fmt.Fprint(w, written)
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		})
		payment := s.payment("GET", "/a")
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+"/a", nil)
		request.Header.Set(x402.HeaderPaymentSignature, payment)
		// A transport that reuses connections would repeat the request by itself.
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		switch {
		case written == "" && err != nil:
			s.expect(s.do("GET", "/a", nil, x402.HeaderPaymentSignature, payment), 200, "answer")
		case written != "" && err == nil && response.Header.Get(x402.HeaderPaymentResponse) != "":
			// The answer breaks off once the paywall has let go of the payment.
			if body, err := io.ReadAll(response.Body); string(body) != written || err == nil {
				t.Errorf("got %q, %v", body, err)
			}
			_ = response.Body.Close()
			s.expect(s.do("GET", "/a", nil, x402.HeaderPaymentSignature, payment), 402, x402.CodeAlreadySettled)
		default:
			t.Errorf("after %q, got %v, %v", written, response, err)
		}
		s.expectSettled("100000")
	}
}

func TestAStreamFlowsWhileItsUploadGoesOn(t *testing.T) {
	s := open(t, func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		_ = controller.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprintln(w, strings.ToUpper(lines.Text()))
			_ = controller.Flush()
		}
	})
	upload, say := io.Pipe()
	response := s.buy("POST", "/shout", io.MultiReader(strings.NewReader("one\n"), upload))
	s.expectSettled("100000")
	lines := bufio.NewScanner(response.Body)
	for _, step := range [][2]string{{"ONE", "two"}, {"TWO", "three"}, {"THREE", "four"}} {
		if !lines.Scan() || lines.Text() != step[0] {
			t.Fatalf("got %q, %v; want %s", lines.Text(), lines.Err(), step[0])
		}
		fmt.Fprintln(say, step[1])
	}
	say.Close()
}

func TestBinariesPassUnchanged(t *testing.T) {
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), 3<<20) }
	digest := func(r io.Reader) string {
		hash := sha256.New()
		_, _ = io.Copy(hash, r)
		return fmt.Sprintf("%x", hash.Sum(nil))
	}
	s := open(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Uploaded", digest(r.Body))
		w.Header().Set("Content-Encoding", "br")
		_, _ = io.Copy(w, noise())
	})
	response := s.buy("POST", "/a", noise(), "Expect", "100-continue")
	if want := digest(noise()); response.Header.Get("Uploaded") != want || digest(response.Body) != want || response.Header.Get(x402.HeaderPaymentResponse) == "" {
		t.Errorf("got %v", response.Header)
	}
}

func TestBehindATLSProxy(t *testing.T) {
	var s *shop
	redirect := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", s.upstream.URL+"/jobs/1")
		echo(w, r)
		fmt.Fprint(w, " for ", r.Header.Get("X-Forwarded-For"))
	}
	s = open(t, redirect)
	secure := "https" + strings.TrimPrefix(s.url, "http")
	if got := s.demand("GET", "/a", "X-Forwarded-Proto", "https").Resource.URL; got != secure+"/a" {
		t.Errorf("the resource is %s", got)
	}
	s.expect(s.buy("GET", "/a", nil, "X-Forwarded-Proto", "https"), 200, secure+"/a")

	s = open(t, redirect, func(c *Config) { c.Seller.URL = "https://api.example.com" })
	if got := s.demand("GET", "/a").Resource.URL; got != "https://api.example.com/a" {
		t.Errorf("the resource is %s", got)
	}
	response := s.buy("GET", "/a", nil, "X-Forwarded-For", "192.0.2.1")
	s.expect(response, 200, `https://api.example.com/a payer=["`+payer.String()+`"] for 192.0.2.1, 127.0.0.1`)
	if got := response.Header.Get("Location"); got != "https://api.example.com/jobs/1" {
		t.Errorf("the location is %s", got)
	}
}

func TestStellarTOML(t *testing.T) {
	ours := `ACCOUNTS = ["` + payee.String() + `"]`
	for name, tt := range map[string]struct {
		status     int
		body       string
		wantStatus int
		want       string
	}{
		"the upstream has none":       {404, "", 200, ours},
		"it asks for a password":      {401, "", 200, ours},
		"it has its own":              {200, `VERSION = "2.0.0"`, 200, `VERSION = "2.0.0"`},
		"it answers every path":       {200, `{"for":"sale"}`, 200, ours},
		"it cannot say if it has one": {503, "", 502, CodeUpstreamFailed},
	} {
		t.Run(name, func(t *testing.T) {
			s := openWithTOML(t, echo, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.RawQuery != "" {
					t.Error("a buyer's query reached the upstream unpaid")
				}
				w.WriteHeader(tt.status)
				fmt.Fprint(w, tt.body)
			}, func(c *Config) { c.Seller.PayTo = stellar.MuxedAddress(payee.Key(), 7).String() })
			s.expect(s.do("GET", tomlPath+"?q=1", nil), tt.wantStatus, tt.want)
			s.expect(s.do("POST", tomlPath, nil), 402, seller.CodePaymentRequired)
		})
	}
}

func TestCORS(t *testing.T) {
	s := open(t, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Access-Control-Allow-Origin", "https://own.example.com"); r.Method == http.MethodOptions {
			t.Error("a preflight reached the upstream")
		}
	}, func(c *Config) { c.CORS = true })
	for status, response := range map[int]answer{
		204: s.do("OPTIONS", "/a", nil, "Access-Control-Request-Method", "PUT"), 402: s.do("PUT", "/a", nil), 200: s.buy("PUT", "/a", nil),
	} {
		if got := response.Header.Values("Access-Control-Allow-Origin"); response.StatusCode != status || fmt.Sprint(got) != "[*]" {
			t.Errorf("got %d allowing %v, want %d", response.StatusCode, got, status)
		}
	}
}
