package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/journal"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

// jobTimeout is how long a job's provider may stay busy or out of reach.
const jobTimeout = 2 * time.Minute

type callInput struct {
	Listing string         `json:"listing" jsonschema:"a listing's id, from search"`
	Input   map[string]any `json:"input,omitempty" jsonschema:"for an HTTP listing, any of pathParams, queryParams, headers and body; for an MCP tool, its own arguments. describe shows their schema"`
}

// newBuyer returns a buyer even with an error, which says why it has no key. It can then still read offers.
func (s *server) newBuyer() (*buyer.Buyer, error) {
	b := &buyer.Buyer{Chains: s.Chains, Budget: s.Wallet, HTTP: s.sellers}
	signer, err := s.Signer()
	if err == nil {
		b.Signer, b.Channels = signer, s.Wallet.Channels(signer)
	}
	return b, err
}

func (s *server) call(ctx context.Context, in callInput, arguments jsontext.Value) answer {
	// The MCP library has decoded the input's numbers as floats, which rounds large ones.
	exact := struct {
		Input jsontext.Value `json:"input"`
	}{}
	if err := json.Unmarshal(arguments, &exact); err != nil {
		return fail("The input is not valid JSON. This call paid nothing.", err)
	}
	if exact.Input.Kind() != '{' {
		exact.Input = jsontext.Value("{}")
	}
	b, err := s.newBuyer()
	if err != nil {
		return fail(makeWallet, err)
	}
	r, err := s.lookUp(ctx, in.Listing)
	if err != nil {
		return fail("The listing could not be read. This call paid nothing.", err)
	}
	if !r.HasServer() {
		return fail("The listing does not say where its MCP server is, so it cannot be called. This call paid nothing.", nil)
	}
	request, err := s.buildRequest(ctx, r, exact.Input)
	if err != nil {
		return fail("The input was refused. This call paid nothing. describe shows what the listing takes.", err)
	}

	name := callName(in.Listing, exact.Input)
	defer s.begin(ctx, name)()
	return s.report(r, s.buy(ctx, b, in.Listing, r, request, name))
}

func (s *server) buildRequest(ctx context.Context, r listed.Resource, object jsontext.Value) (buyer.Request, error) {
	input, err := r.ReadInput(ctx, s.schemas, object)
	if err != nil {
		return buyer.Request{}, err
	}
	target, err := r.Address(input.Params)
	if err != nil {
		return buyer.Request{}, err
	}
	request, err := r.Request(target, input)
	request.MaxMiB = maxResponseMiB
	return request, err
}

// A result is how a call ended.
type result struct {
	buyer.Purchase
	job        *jobapi.Job
	resumed    bool // the payment is an earlier call's
	unfinished bool // the same call resumes it
	err        error
}

// buy resumes an unfinished payment for this call, if there is one, and otherwise makes a new one.
func (s *server) buy(ctx context.Context, b *buyer.Buyer, id string, r listed.Resource, request buyer.Request, name string) result {
	entry, saved, outcome, err := s.resume(ctx, b, name)
	if err != nil {
		return result{err: fmt.Errorf("cannot read the unfinished payments: %w", err)}
	}
	defer entry.Close()
	var purchase *buyer.Purchase
	if served := saved.Served; served != nil {
		response := &buyer.Response{Status: served.Status, Header: http.Header{}, Body: served.Body}
		response.Header.Set(x402.HeaderPaymentResponse, served.Receipt)
		purchase = &buyer.Purchase{Response: response, Payment: saved.Payment, Offer: b.OfferOf(saved.Payment), Outcome: outcome, Channel: buyer.ChannelCallOf(saved.Payment, response)}
	} else if request.Resume = saved.Payment; request.Resume == nil {
		if b.Listed, err = s.agreedTerms(*b, id, r, request); err != nil {
			return result{err: err}
		}
		if request.Method == http.MethodPost {
			if bought := s.buyJob(ctx, b, request); !errors.Is(bought.err, jobclient.ErrNoService) {
				return bought
			}
		}
	}
	if purchase == nil {
		if purchase, err = s.pay(ctx, b, request, entry); purchase == nil {
			return result{err: err}
		}
	}

	bought := result{Purchase: *purchase, resumed: saved.Payment != nil, unfinished: purchase.IsUnfinished(), err: err}
	switch cancelled := ctx.Err() != nil && purchase.Payment != nil; {
	case cancelled && saved.Served == nil && purchase.Response != nil && purchase.Response.OK():
		// If this fails the payment is still saved, and the repeat reports it.
		receipt, _ := x402.EncodeHeader(purchase.Response.Settlement(), x402.Lenient)
		_ = savedCall{purchase.Payment, &servedResponse{purchase.Response.Status, purchase.Response.Body, receipt}}.saveTo(entry)
	case !cancelled && !bought.unfinished:
		_ = entry.Remove() // If it stays, the next call only sends a spent payment.
	}
	return bought
}

// pay stops for a cancelled call only until it has a payment. After that the seller may
// be paid whatever happens, and its response is the only chance of getting what was bought.
func (s *server) pay(ctx context.Context, b *buyer.Buyer, request buyer.Request, entry *journal.Entry) (*buyer.Purchase, error) {
	paying, cancel := context.WithCancel(s.lifetime)
	defer cancel()
	ignoreCancellation := context.AfterFunc(ctx, cancel)
	defer ignoreCancellation()
	if request.Resume != nil {
		ignoreCancellation()
	}
	request.Save = func(payment *buyer.Payment) error {
		ignoreCancellation()
		return savedCall{Payment: payment}.saveTo(entry)
	}
	return b.Pay(paying, request)
}

// agreedTerms returns the listing's options that are no worse than those which the model was last
// shown. It fails, before the seller is contacted, if the wallet would refuse them all.
func (s *server) agreedTerms(b buyer.Buyer, id string, r listed.Resource, request buyer.Request) (agreed []x402.Requirements, _ error) {
	if _, err := b.Choose(request, r.Accepts); err != nil {
		return nil, err
	}
	if shown, ok := s.shown.Get(id); ok {
		b.Listed = shown.Accepts
	}
	for _, option := range r.Accepts {
		if _, err := b.Choose(request, []x402.Requirements{option}); err == nil {
			agreed = append(agreed, option)
		}
	}
	if agreed == nil {
		return nil, errTermsChanged
	}
	return agreed, nil
}

func (s *server) buyJob(ctx context.Context, b *buyer.Buyer, request buyer.Request) (bought result) {
	jobs := jobclient.Client{
		Buyer: b, Manifests: jobapi.Reader{Schemas: s.schemas, Development: s.local}, Header: request.Header,
		Journal: filepath.Join(s.DataDir, "jobs"), Timeout: jobTimeout, Progress: func(string) {},
	}
	err := jobs.Buy(ctx, request.URL, request.Body, func(finished jobclient.Result) error {
		bought.Purchase, bought.job, bought.resumed = finished.Purchase, finished.Job, finished.Resumed
		return ctx.Err() // The job stays saved if the client has stopped waiting for it.
	})
	if unfinished, ok := errors.AsType[*jobclient.UnfinishedError](err); ok {
		unfinished.Purchase.Response = cmp.Or(unfinished.Purchase.Response, bought.Response)
		bought.Purchase, bought.unfinished = unfinished.Purchase, true
	}
	bought.err = err
	return bought
}
