package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/x402"
)

func TestTarget(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ method, url, input, want string }{
		{"POST", "http://api/a?key=k", `{"q":"x"}`, "http://api/a?key=k"},
		{"GET", "http://api/a", `{}`, "http://api/a"},
		{"GET", "http://api/a?key=k", `{"q":"a&b=c","n":1.5,"l":["x",2],"none":null}`, "http://api/a?key=k&l=x&l=2&n=1.5&q=a%26b%3Dc"},
		{"GET", "http://api/{id}/{x}", `{"id":"{x}?#","x":7,"q":true}`, "http://api/%7Bx%7D%3F%23/7?q=true"},
		{"GET", "http://api/a?key=k", `{"key":"mine"}`, ""},
		{"POST", "http://api/{id}", `{"id":".."}`, ""},
		{"POST", "http://api/{id}", `{"id":"../admin"}`, ""},
		{"POST", "http://api/{id}", `{}`, ""},
		{"POST", "http://api/{id}", `{"id":null}`, ""},
		{"GET", "http://api/a", `{"l":[null,""]}`, "http://api/a?l=null&l="},
		{"GET", "http://api/a", `{"q":"1 + 1"}`, "http://api/a?q=1%20%2B%201"},
	} {
		if got, err := (&upstream{method: tt.method, url: tt.url}).target([]byte(tt.input)); got != tt.want || (err != nil) != (tt.want == "") {
			t.Errorf("%s %s with %s: got %q, %v; want %q", tt.method, tt.url, tt.input, got, err, tt.want)
		}
	}
}

func TestInputStaysTextInTheUpstreamURL(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		id, q := rapid.String().Draw(t, "id"), rapid.String().Draw(t, "q")
		input, _ := json.Marshal(map[string]string{"id": id, "q": q})
		target, err := (&upstream{method: http.MethodGet, url: "http://api/items/{id}/price?key=k"}).target(input)
		if err != nil {
			return
		}
		u, err := url.Parse(target)
		if err != nil || u.Host != "api" || u.Path != "/items/"+id+"/price" || strings.Count(u.Path, "/") != 3 ||
			u.Query().Encode() != (url.Values{"key": {"k"}, "q": {q}}).Encode() {
			t.Fatalf("got %q", target)
		}
	})
}

func TestOutputFieldWrapsWhatIsNoObject(t *testing.T) {
	t.Parallel()
	for mediaType, want := range map[string]string{"application/json": `{"result":[1]}`, "text/plain": `{"result":"[1]"}`} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "k" || r.Header.Get("Idempotency-Key") != "id" {
				t.Errorf("the API was sent %v", r.Header)
			}
			w.Header().Set("Content-Type", mediaType)
			_, _ = io.WriteString(w, "[1]")
		}))
		u := upstream{method: http.MethodPost, url: api.URL, header: http.Header{"Authorization": {"k"}}, outputField: "result"}
		if got, err := u.call(t.Context(), api.Client(), &job{ID: "id", Input: []byte(`{}`)}); string(got) != want {
			t.Errorf("%s: got %s, %v", mediaType, got, err)
		}
		api.Close()
	}
}

func TestQ2NothingIsSoldWhileTheAPIIsOutOfReach(t *testing.T) {
	t.Parallel()
	schemas := schemacheck.New()
	defer schemas.Close()
	s := &service{schemas: schemas, Service: jobapi.Service{InputSchema: []byte(`{}`)}, upstream: &upstream{method: http.MethodPost, url: "http://api.invalid", header: http.Header{}}}
	s.ExpectedDurationSeconds, s.Capacity = 1, &jobapi.Capacity{Concurrency: 2}
	// This starts the validator outside the synctest bubble, in which it could not be closed.
	if err := schemas.Validate(t.Context(), "input", s.InputSchema, []byte(`{}`)); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		g := &Gateway{Config: Config{Shop: &Shop{}}, callers: ratelimit.New(), ledgers: ledgerwatch.NewFollower(nil)}
		refusedAsDown := func() bool {
			synctest.Wait()
			refused, _ := errors.AsType[*refusal](g.admit(t.Context(), &order{queue: newQueue(s), input: []byte(`{}`)}, ""))
			return refused != nil && refused.Code == jobapi.CodeUnavailable
		}
		client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}}}
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, _ = s.upstream.call(ctx, client, &job{Input: []byte(`{}`)}) }()
		during := refusedAsDown()
		cancel()
		if time.Sleep(2 * time.Second); !during || refusedAsDown() {
			t.Errorf("refused while a job could not reach it: %v; and after: %v", during, refusedAsDown())
		}
	})
}

// A host that drops packets makes each call last until the dial times out.
func TestQ2AnAPIThatNeverConnectsIsAnOutageFromItsFirstFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{method: http.MethodPost, url: "http://api.invalid", header: http.Header{}}
		client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			time.Sleep(dialTimeout)
			return nil, &net.OpError{Op: "dial", Err: syscall.ETIMEDOUT}
		}}}
		const timeout = 55 * time.Second
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		started, failed := time.Now(), make(chan error, 1)
		go func() {
			_, err := u.call(ctx, client, &job{Input: []byte(`{}`)})
			failed <- err
		}()
		for time.Sleep(dialTimeout + time.Millisecond); time.Since(started) < timeout; time.Sleep(time.Second / 4) {
			if u.breaker.check() == nil {
				t.Errorf("sales were open after %v", time.Since(started))
				break
			}
		}
		if err := <-failed; !isOutage(err) {
			t.Errorf("a paid job would fail with %v, and not wait for the API", err)
		}
		time.Sleep(dialTimeout) // for the last dial to end
	})
}

func TestClassify(t *testing.T) {
	t.Parallel()
	hash := strings.Repeat("a", 64)
	for _, tt := range []struct {
		answer x402.SettleResponse
		err    error
		want   settleResult
	}{
		{x402.SettleResponse{Success: true, Transaction: hash}, nil, settled},
		{x402.SettleResponse{Success: true, Transaction: hash}, io.ErrUnexpectedEOF, unanswered},
		{x402.SettleResponse{Success: true, ErrorReason: "insufficient_funds"}, nil, failed},
		{x402.SettleResponse{ErrorReason: "insufficient_funds"}, nil, rejected},
		{x402.SettleResponse{ErrorReason: "invalid_transaction_state", Transaction: hash}, nil, failed},
		{x402.SettleResponse{ErrorReason: "settlement_pending", Transaction: hash}, nil, unanswered},
		{x402.SettleResponse{ErrorReason: "unexpected_settle_error"}, nil, unanswered},
		{x402.SettleResponse{ErrorReason: "settle_exact_stellar_already_settled", Transaction: hash}, nil, taken},
		{x402.SettleResponse{ErrorReason: "settle_exact_stellar_transaction_submission_failed"}, nil, failed},
		{x402.SettleResponse{ErrorReason: "settle_exact_stellar_sponsor_unavailable"}, nil, postponed},
		{x402.SettleResponse{ErrorReason: "settle_exact_stellar_payer_rate_limited"}, nil, postponed},
		{x402.SettleResponse{ErrorReason: "settle_exact_stellar_payer_cooldown"}, nil, rejected},
		{x402.SettleResponse{}, &x402.StatusError{Status: 429}, postponed},
		{x402.SettleResponse{}, &x402.StatusError{Status: 503}, unanswered},
		{x402.SettleResponse{}, nil, unanswered},
	} {
		if got := classify(tt.answer, tt.err, jobapi.Upfront); got != tt.want {
			t.Errorf("%+v: got %v", tt, got)
		}
	}
}

func TestQ4SlotsGoToTheOldestJobsHoweverTheyAreResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{service: &service{Service: jobapi.Service{Capacity: &jobapi.Capacity{Concurrency: 1}}}}
		epoch, served := time.Now(), make(chan int, 5)
		for _, age := range []int{3, 0, 4, 1, 2} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				if age == 1 {
					cancel()
				}
				if q.awaitSlot(ctx, epoch.Add(time.Duration(age)), reorderDelay) == nil {
					served <- age
					time.Sleep(time.Second)
					q.freeSlot()
				}
			}()
			synctest.Wait()
		}
		if q.trySlot() {
			t.Error("a new job went past the line")
		}
		if order := fmt.Sprint(<-served, <-served, <-served, <-served); order != "0 2 3 4" || time.Since(epoch) != reorderDelay+3*time.Second {
			t.Errorf("the order was %s, in %v", order, time.Since(epoch))
		}
		if time.Sleep(time.Minute); !q.trySlot() || q.trySlot() {
			t.Error("a slot was lost or gained")
		}
	})
}

func TestQ2NoJobIsTakenThatWouldWaitTooLong(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		q := &queue{service: &service{requirements: x402.Requirements{MaxTimeoutSeconds: rapid.IntRange(30, 300).Draw(t, "timeout")}}}
		q.Charge = rapid.SampledFrom([]jobapi.Charge{jobapi.OnSuccess, jobapi.Upfront}).Draw(t, "charge")
		q.ExpectedDurationSeconds = rapid.IntRange(1, 15).Draw(t, "expected")
		q.Capacity = &jobapi.Capacity{Concurrency: rapid.IntRange(1, 50).Draw(t, "slots"), MaxQueueWaitSeconds: rapid.IntRange(0, 600).Draw(t, "wait")}
		q.observe(time.Duration(rapid.IntRange(0, 100).Draw(t, "took")) * time.Second)
		fits := func(ahead int) bool {
			return q.wait(ahead) <= time.Duration(q.Capacity.MaxQueueWaitSeconds)*time.Second &&
				(q.Charge == jobapi.Upfront || q.wait(ahead)+q.jobDuration()+settleMargin <= time.Duration(q.requirements.MaxTimeoutSeconds)*time.Second)
		}
		if limit := q.limit(); !fits(limit-1) || fits(limit) {
			t.Fatalf("the limit is %d", limit)
		}
	})
}

func TestP6TheDeclarationSurvivesReferencesAndSize(t *testing.T) {
	t.Parallel()
	schemas := schemacheck.New()
	defer schemas.Close()
	const referring = `{"$id":"urn:x","type":"object","properties":{"a":{"$ref":"#/$defs/a"},"next":{"$ref":"#"}},"$defs":{"a":{"title":"kept","type":"string"}}}`
	large := `{"type":"object","description":"` + strings.Repeat("x", maxChallengeBytes) + `"}`
	for _, tt := range []struct {
		input, output, example string
		kept                   int
		declared               bool
	}{
		{referring, referring, `{"a":"x","next":{"a":"y"}}`, 2, true},
		{referring, large, `{}`, 1, true},
		{large, referring, `{}`, 0, true},
		{referring, referring, large, 0, false},
	} {
		m := &jobapi.Manifest{}
		m.Payment.Accepts = []jobapi.Option{{}}
		s := &jobapi.Service{InputSchema: []byte(tt.input), OutputSchema: []byte(tt.output), Examples: []jobapi.Example{{Input: []byte(tt.example), Output: []byte(tt.example)}}}
		c, err := newChallenge(t.Context(), schemas, m, s)
		body, _ := json.Marshal(c.PaymentRequired)
		if err != nil || len(body) > maxChallengeBytes || bytes.Count(body, []byte("kept")) != tt.kept || (c.Extensions != nil) != tt.declared {
			t.Errorf("got %.600s, %v; want %d schemas kept", body, err, tt.kept)
		}
	}
}
