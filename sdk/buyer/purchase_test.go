package buyer

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/x402"
)

// An answer is an HTTP status, or one of these.
const (
	dropped = iota
	unreachable
	stillPending
	// What stock middleware says when it loses its facilitator, in each of its two calls.
	settleCut
	verifyCut
	verifyProxied
)

// A script is a seller who gives these answers in turn, and the last one for ever.
type script struct {
	answers []int
	delay   time.Duration
	calls   int
}

func (s *script) RoundTrip(*http.Request) (*http.Response, error) {
	answer, w := s.answers[min(s.calls, len(s.answers)-1)], httptest.NewRecorder()
	s.calls++
	time.Sleep(s.delay)
	switch answer {
	case dropped:
		return nil, io.EOF
	case unreachable:
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	case stillPending:
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{ErrorReason: "settlement_pending"})
		answer = http.StatusPaymentRequired
	case settleCut:
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{ErrorReason: "fetch failed"})
		answer = http.StatusPaymentRequired
	case verifyCut, verifyProxied:
		reason := map[int]string{verifyCut: "fetch failed", verifyProxied: "Facilitator verify failed (502): Bad Gateway"}[answer]
		set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: x402.Version, Error: reason})
		answer = http.StatusPaymentRequired
	}
	w.WriteHeader(answer)
	return w.Result(), nil
}

// present sends the seller a payment with a life of one minute.
func (s *script) present(t *testing.T) {
	b := &Buyer{HTTP: &http.Client{Transport: s}}
	purchase := &Purchase{Payment: new(Payment), Offer: Offer{Requirements: x402.Requirements{MaxTimeoutSeconds: 60}}}
	b.present(t.Context(), Request{Method: http.MethodPost, URL: "http://127.0.0.1"}, purchase)
}

func TestAPaymentThatMayLandIsSentAgain(t *testing.T) {
	for name, tt := range map[string]struct {
		answers []int
		calls   int
	}{
		"answers lost while it is pending": {[]int{stillPending, 502, dropped, 504, dropped, 200}, 6},
		"answers lost before and after":    {[]int{502, 502, stillPending, 502, 200}, 5},
		"an outage after a lost answer":    {[]int{dropped, 503, 429, 503, 200}, 5},
		"a seller who crashes and returns": {[]int{dropped, unreachable, unreachable, unreachable, 200}, 5},
		"a facilitator that does":          {[]int{settleCut, verifyCut, verifyCut, verifyProxied, 200}, 5},

		"a refusal after a lost answer":                {[]int{dropped, 402, 200}, 2},
		"an outage with no payment under way":          {[]int{503, 200}, 1},
		"a facilitator that was never asked to settle": {[]int{verifyCut, 200}, 1},
		"a seller who only ever loses answers":         {[]int{502}, 3},
		"a seller whom it never reaches":               {[]int{unreachable}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				seller := &script{answers: tt.answers}
				if seller.present(t); seller.calls != tt.calls {
					t.Errorf("sent %d times, want %d", seller.calls, tt.calls)
				}
			})
		})
	}
}

func TestResendingEndsSoonAfterThePaymentsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, want := time.Now(), time.Minute+ConfirmTimeout
		(&script{answers: []int{stillPending, dropped}}).present(t)
		if took := time.Since(started); took < want || took > want+5*time.Second {
			t.Errorf("gave up after %v, want %v", took, want)
		}
	})
}

// A trickle is a seller whose response comes a byte at a time, with these pauses.
type trickle []time.Duration

func (pauses trickle) RoundTrip(r *http.Request) (*http.Response, error) {
	body, w := io.Pipe()
	go func() {
		for _, pause := range pauses {
			select {
			case <-r.Context().Done():
			case <-time.After(pause):
				_, _ = w.Write([]byte("x"))
			}
		}
		w.CloseWithError(context.Cause(r.Context()))
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestOnlySilenceCutsAPaidResponseShort(t *testing.T) {
	slow := trickle{2 * time.Minute, 2 * time.Minute, 2 * time.Minute}
	for name, tt := range map[string]struct {
		seller  trickle
		payment *Payment
		arrives bool
	}{
		"paid and slow":    {slow, new(Payment), true},
		"paid and stalled": {trickle{time.Second, time.Hour}, new(Payment), false},
		"unpaid and slow":  {slow, nil, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := &Buyer{HTTP: new(*defaultClient)}
			b.HTTP.Transport = tt.seller
			if _, err := b.Send(t.Context(), Request{URL: "http://127.0.0.1"}, tt.payment); (err == nil) != tt.arrives {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

// A slowConsumer takes longer over each write than a seller may stay silent.
type slowConsumer struct{ got strings.Builder }

func (c *slowConsumer) Write(p []byte) (int, error) {
	time.Sleep(time.Hour)
	return c.got.Write(p)
}

func TestOnlyTheSellersSilenceCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, consumer := &Buyer{HTTP: new(*defaultClient)}, new(slowConsumer)
		b.HTTP.Transport = trickle{0, 0, 0}
		if _, err := b.Send(t.Context(), Request{URL: "http://127.0.0.1", Output: consumer}, new(Payment)); err != nil || consumer.got.String() != "xxx" {
			t.Errorf("got %q, %v", consumer.got.String(), err)
		}
	})
}

func TestWhatWasPassedOnIsNeverAskedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, purchase := &Buyer{HTTP: new(*defaultClient)}, &Purchase{Payment: new(Payment)}
		b.HTTP.Transport = trickle{0, time.Hour}
		var output strings.Builder
		b.present(t.Context(), Request{URL: "http://127.0.0.1", Output: &output}, purchase)
		if err := purchase.sendErr; output.String() != "x" || err == nil || !strings.Contains(err.Error(), "broke off after 1 bytes") {
			t.Errorf("got %q, %v", output.String(), err)
		}
	})
}

func TestASlowSettlementLeavesTimeToAskAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seller := &script{answers: []int{stillPending, 200}, delay: 2 * time.Minute}
		if seller.present(t); seller.calls != 2 {
			t.Errorf("sent %d times, want 2", seller.calls)
		}
	})
}

// A slowUpload is a seller who reads the request's body a byte at a time, with a pause before each.
type slowUpload time.Duration

func (pause slowUpload) RoundTrip(r *http.Request) (*http.Response, error) {
	for err := error(nil); err == nil; _, err = r.Body.Read(make([]byte, 1)) {
		if time.Sleep(time.Duration(pause)); r.Context().Err() != nil {
			return nil, context.Cause(r.Context())
		}
	}
	return httptest.NewRecorder().Result(), nil
}

func TestOnlySilenceCutsAPaidUploadShort(t *testing.T) {
	for pause, arrives := range map[time.Duration]bool{2 * time.Minute: true, 4 * time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			b := &Buyer{HTTP: &http.Client{Timeout: defaultClient.Timeout, Transport: slowUpload(pause)}}
			if _, err := b.Send(t.Context(), Request{Method: http.MethodPost, URL: "http://127.0.0.1", Body: []byte("abc")}, new(Payment)); (err == nil) != arrives {
				t.Errorf("with pauses of %v: got %v", pause, err)
			}
		})
	}
}

// A slowTool is an MCP server that answers a call after keep-alive comments, sent with these pauses.
type slowTool []time.Duration

func (pauses slowTool) RoundTrip(r *http.Request) (*http.Response, error) {
	var call struct {
		ID     int    `json:"id"`
		Method string `json:"method"`
	}
	_ = json.UnmarshalRead(r.Body, &call)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "text/event-stream")
	answer := func(member string) string {
		return fmt.Sprintf("data: {\"jsonrpc\":\"2.0\",\"id\":%d,%s}\n\n", call.ID, member)
	}
	switch call.Method {
	case "initialize":
		_, _ = w.WriteString(answer(`"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"slow"}}`))
	case "notifications/initialized", "notifications/cancelled":
		w.WriteHeader(http.StatusAccepted)
	case "tools/call":
		response, _ := trickle(pauses).RoundTrip(r) // Its bytes extend the comment that starts with the colon.
		response.Header = w.Header()
		response.Body = io.NopCloser(io.MultiReader(strings.NewReader(":"), response.Body, strings.NewReader("\n\n"+answer(`"result":{"content":[]}`))))
		return response, nil
	default:
		_, _ = w.WriteString(answer(`"error":{"code":-32601,"message":"no such method"}`))
	}
	return w.Result(), nil
}

func TestOnlySilenceCutsAPaidToolCallShort(t *testing.T) {
	slow := slowTool{2 * time.Minute, 2 * time.Minute, 2 * time.Minute}
	for name, tt := range map[string]struct {
		seller  slowTool
		payment *Payment
		arrives bool
	}{
		"paid and slow":    {slow, new(Payment), true},
		"paid and stalled": {slowTool{time.Second, time.Hour}, new(Payment), false},
		"unpaid and quick": {slowTool{time.Second}, nil, true},
		"unpaid and slow":  {slow, nil, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := &Buyer{HTTP: &http.Client{Timeout: defaultClient.Timeout, Transport: tt.seller}}
			response, err := b.Send(t.Context(), Request{URL: "http://127.0.0.1", Tool: &Tool{Name: "t"}, Body: []byte("{}")}, tt.payment)
			if (err == nil && response.OK()) != tt.arrives {
				t.Errorf("%s: got %+v, %v", name, response, err)
			}
		})
	}
}
