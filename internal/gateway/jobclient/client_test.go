package jobclient

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

const jobsPath = "/services/word-count/jobs"

type fixture struct {
	*gatewaytest.Seller
	Client
	t        *testing.T
	messages []string
}

func newFixture(t *testing.T, options gatewaytest.Options) *fixture {
	t.Parallel()
	s := &fixture{Seller: gatewaytest.NewEnv(t).Open(t, options), t: t}
	s.Client = Client{
		Buyer: s.Seller.Buyer, Manifests: jobapi.Reader{Schemas: gatewaytest.Schemas, Development: true},
		Journal: filepath.Join(t.TempDir(), "jobs"), Timeout: time.Minute, Progress: func(line string) { s.messages = append(s.messages, line) },
	}
	return s
}

func (s *fixture) buy(ctx context.Context) (result Result, err error) {
	err = s.Buy(ctx, s.CreateURL, []byte(gatewaytest.Input), func(delivered Result) error { result = delivered; return nil })
	return result, err
}

// succeeds buys a job, which must cost the payee's balance this many payments in all.
func (s *fixture) succeeds(payments float64) {
	s.t.Helper()
	result, err := s.buy(s.t.Context())
	if err != nil || string(result.Job.Output) != gatewaytest.Output || !result.Paid() || s.Payments() != payments || len(s.saved()) > 0 {
		s.t.Fatalf("got %v after %v payments, with %d jobs saved; want %v payments", err, s.Payments(), len(s.saved()), payments)
	}
}

func (s *fixture) saved() (texts []string) {
	names, _ := filepath.Glob(filepath.Join(s.Journal, "*"))
	for _, name := range names {
		text, _ := os.ReadFile(name)
		texts = append(texts, string(text))
	}
	return texts
}

// whenPaid intercepts the first request that carries a payment.
func (s *fixture) whenPaid(intercept gatewaytest.Interceptor) {
	var done atomic.Bool
	s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get(x402.HeaderPaymentSignature) != "" && !done.Swap(true) {
			intercept(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
}

// interrupt stops a purchase at its paid request, which may or may not arrive.
func (s *fixture) interrupt(arrives bool) {
	s.t.Helper()
	ctx, stop := context.WithCancel(s.t.Context())
	s.whenPaid(func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
		if arrives {
			gatewaytest.Record(r, server)
		}
		stop()
		panic(http.ErrAbortHandler)
	})
	if _, err := s.buy(ctx); err == nil || !strings.Contains(err.Error(), "resumes") {
		s.t.Fatalf("got %v", err)
	}
}

func TestJ1S3TheJobIsSavedAndTheChargeShownBeforePaying(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{Charge: jobapi.Upfront})
	s.whenPaid(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		id, token := r.Header.Get(jobapi.HeaderJobID), r.Header.Get(jobapi.HeaderJobToken)
		if saved := strings.Join(s.saved(), ""); id == "" || token == "" || !strings.Contains(saved, id) || !strings.Contains(saved, token) {
			t.Errorf("the journal holds %q", saved)
		}
		server.ServeHTTP(w, r)
	})
	s.succeeds(1)
	if want := "word-count costs 0.01 USDC, charged upfront: you pay even if the work fails."; s.messages[0] != want {
		t.Errorf("the messages were %q", s.messages)
	}
	s.succeeds(2)

	s.Upstream.Intercept(gatewaytest.Answer(500, ""))
	if _, err := s.buy(t.Context()); err == nil || !strings.Contains(err.Error(), "service_failed") || !strings.Contains(err.Error(), "0.01 USDC was paid") {
		t.Errorf("a failed job: got %v", err)
	}
}

func TestAnInterruptedPurchaseResumesWithoutPayingAgain(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{})
	s.interrupt(true)
	s.succeeds(1)

	s.interrupt(false)
	names, _ := filepath.Glob(filepath.Join(s.Journal, "*"))
	if err := os.WriteFile(names[0], []byte(s.saved()[0]+`{"jobId":"torn`), 0o600); err != nil {
		t.Fatal(err)
	}
	key := s.Client.Buyer.Signer
	s.Client.Buyer.Signer = nil // the saved payment must do
	s.succeeds(2)
	s.Client.Buyer.Signer = key

	if err := s.Buy(t.Context(), s.CreateURL, []byte(gatewaytest.Input), func(Result) error { return os.ErrClosed }); err == nil {
		t.Error("an output that was not delivered passed")
	}
	s.succeeds(3)

	s.interrupt(false)
	e := order{Client: &s.Client}
	if err := e.open(""); err != nil {
		t.Fatal(err)
	}
	expiring, _ := e.Payment.Authorization()
	e.entry.Close()
	s.CloseLedgers(int(expiring.Expiration-s.Latest().Sequence) + 1)
	s.succeeds(4)
}

func TestTheSameRequestTwiceAtOnceBuysTwoJobs(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{})
	s.Progress = func(string) {}
	var second sync.WaitGroup
	s.whenPaid(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		second.Go(func() { _, _ = s.buy(t.Context()) })
		second.Wait()
		server.ServeHTTP(w, r)
	})
	s.succeeds(2)
}

func TestP7M8S5NothingIsSignedForAProviderThatDepartsFromItsManifest(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{})
	for says, edit := range map[string][2]string{
		"refusing to sign: the challenge's amount": {`"100000"`, `"1"`}, // P7
		"[M8]": {"provider@1", "provider@2"},
		"[S5]": {`"maxLength"`, `"$$ref":"` + s.Upstream.URL + `/schema","maxLength"`},
	} {
		s.Front.Intercept(gatewaytest.Replace(edit[0], edit[1]))
		if _, err := s.buy(t.Context()); err == nil || errors.Is(err, ErrNoService) || !strings.Contains(err.Error(), says) {
			t.Errorf("[P7] got %v, want %q", err, says)
		}
	}
	s.Front.Intercept(nil)
	if err := s.Buy(t.Context(), s.Front.URL+"/services/other/jobs", []byte(`{}`), nil); !errors.Is(err, ErrNoService) {
		t.Errorf("an unlisted URL: got %v", err)
	}
	if err := s.Buy(t.Context(), s.CreateURL, []byte(`{"text":1}`), nil); err == nil || !strings.Contains(err.Error(), "invalid_input") || !strings.Contains(err.Error(), "/text") {
		t.Errorf("[E1] invalid input: got %v", err)
	}
	if s.Facilitator.Calls("/verify") > 0 || s.Upstream.Calls("/schema") > 0 || len(s.saved()) > 0 {
		t.Error("a payment was signed, or a remote schema fetched")
	}
}

func TestJ16AReceiptForAnotherJobProvesNothing(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{})
	var earlier atomic.Value
	s.Front.Intercept(gatewaytest.Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) { earlier.Store(answer.Body.String()) }))
	s.succeeds(1)
	s.whenPaid(gatewaytest.Answer(200, earlier.Load().(string)))
	s.Timeout = 100 * time.Millisecond
	if result, err := s.buy(t.Context()); result.Paid() || err == nil || !strings.Contains(err.Error(), "no payment is confirmed") {
		t.Errorf("paid %v, %v", result.Paid(), err)
	}
}

func TestQ8Q9ABusyProviderIsAskedAgainNoSoonerThanItSays(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{Hold: time.Millisecond})
	var mu sync.Mutex
	var refused http.Header
	var notBefore time.Time
	s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(notBefore) {
			t.Errorf("%s came too soon", r.URL.Path)
		}
		if r.Header.Get(x402.HeaderPaymentSignature) == "" {
			server.ServeHTTP(w, r)
			return
		}
		notBefore = time.Now().Add(time.Second)
		if refused == nil {
			refused = r.Header
			w.Header().Set("Retry-After", "1")
			gatewaytest.Answer(503, `{"code":"unavailable"}`)(w, r, server)
			return
		}
		if !maps.EqualFunc(refused, r.Header, func(a, b []string) bool { return a[0] == b[0] }) {
			t.Error("the repeated request differs")
		}
		server.ServeHTTP(w, r)
	})
	s.succeeds(1)

	for _, wait := range []string{"3600", "99999999999", "Fri, 31 Dec 9999 23:59:59 GMT"} {
		s.Front.Once(jobsPath, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			w.Header().Set("Retry-After", wait)
			gatewaytest.Answer(429, `{"code":"rate_limited"}`)(w, r, server)
		})
		if _, err := s.buy(t.Context()); err == nil || !strings.Contains(err.Error(), "busy") || !strings.HasSuffix(err.Error(), "nothing was paid") {
			t.Errorf("a wait of %s: got %v", wait, err)
		}
	}
}

func TestAnEndlessWaitForAPaidJobIsLeftToALaterRun(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{})
	s.whenPaid(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		gatewaytest.Record(r, server)
		w.Header().Set("Retry-After", "999999")
		gatewaytest.Answer(202, `{"status":"queued"}`)(w, r, server)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if _, err := s.buy(ctx); ctx.Err() != nil || err == nil || !strings.Contains(err.Error(), "resumes") {
		t.Fatalf("got %v", err)
	}
	s.succeeds(1)
}

func TestAServiceMayBeCalledServices(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{Hold: time.Millisecond, Edits: []string{"[services.word-count]", "[services.services]"}})
	s.CreateURL = s.Front.URL + "/services/services/jobs"
	s.succeeds(1)
}

func TestHalfACharacterDoesNotCostThePaidOutput(t *testing.T) {
	s := newFixture(t, gatewaytest.Options{})
	s.Front.Intercept(gatewaytest.Replace(`"output":\{"words":3\}`, `"output":{"summary":"cut \ud83d","id":9007199254740993}`))
	result, err := s.buy(t.Context())
	if err != nil || !result.Paid() || string(result.Job.Output) != "{\"summary\":\"cut \ufffd\",\"id\":9007199254740993}" {
		t.Errorf("got %+v, %v", result.Job, err)
	}
}
