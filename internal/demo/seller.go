package demo

import (
	"fmt"
	"net/http"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// terms are what a seller can change while it runs.
type terms struct {
	asset   string
	payTo   string
	amount  string
	retired bool
}

// A seller serves one paid route the way stock x402 middleware does.
type seller struct {
	sample
	origin      string
	facilitator *x402.Client

	mu    sync.Mutex
	terms terms
}

func (s *seller) url() string { return s.origin + s.path }

func (s *seller) change(edit func(*terms)) terms {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.terms)
	return s.terms
}

func (s *seller) currentTerms() terms { return s.change(func(*terms) {}) }

func (s *seller) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc(s.method+" "+s.path, s.sell)
	if s.claimsDomain {
		mux.HandleFunc("GET /.well-known/stellar.toml", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "ACCOUNTS = [%q]\n", s.currentTerms().payTo)
		})
	}
	return mux
}

func (s *seller) sell(w http.ResponseWriter, r *http.Request) {
	terms := s.currentTerms()
	if terms.retired {
		http.Error(w, "This route is no longer sold.", http.StatusGone)
		return
	}
	request := x402.Request{Version: x402.Version, Requirements: x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: terms.asset,
		PayTo: terms.payTo, Amount: terms.amount, MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}}
	if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &request.Payload) != nil {
		s.demandPayment(w, r, request.Requirements, "Payment required")
		return
	}
	verdict, err := s.facilitator.Verify(r.Context(), request)
	var receipt x402.SettleResponse
	if verdict.IsValid {
		receipt, _, err = s.facilitator.Settle(r.Context(), request, "")
	}
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadGateway)
	case !receipt.Success:
		s.demandPayment(w, r, request.Requirements, verdict.InvalidReason+receipt.ErrorReason)
	default:
		answer(w, http.StatusOK, x402.HeaderPaymentResponse, receipt, s.output)
	}
}

func (s *seller) demandPayment(w http.ResponseWriter, r *http.Request, requirements x402.Requirements, reason string) {
	extensions, _ := json.Marshal(object{"bazaar": s.declaration()}, json.Deterministic(true)) // The samples are constants.
	answer(w, http.StatusPaymentRequired, x402.HeaderPaymentRequired, x402.PaymentRequired{
		Version: x402.Version, Error: reason, Accepts: []x402.Requirements{requirements}, Extensions: extensions,
		Resource: x402.Resource{URL: "http://" + r.Host + s.path, ServiceName: s.name, Description: s.description, Tags: s.tags, MimeType: "application/json"},
	}, jsontext.Value("{}"))
}

func answer(w http.ResponseWriter, status int, header string, value any, body jsontext.Value) {
	encoded, err := x402.EncodeHeader(value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set(header, encoded)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
