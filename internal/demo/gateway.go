package demo

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

// ShowGateway sells a word-counting API with the starter file until ctx ends, buys one job, and waits for
// its listing. The job is saved in the journal folder while it is unfinished.
func (m *Market) ShowGateway(ctx context.Context, journal string) (jobsURL, manifestURL string, _ error) {
	schemas := schemacheck.New()
	context.AfterFunc(ctx, schemas.Close)
	shop, err := m.openGateway(ctx, schemas)
	if err != nil {
		return "", "", fmt.Errorf("start the sample gateway: %w", err)
	}
	service := &shop.Manifest.Services[0]
	jobsURL = shop.Manifest.CreateURL(service)
	jobs := jobclient.Client{
		Buyer: m.Buyer, Manifests: jobapi.Reader{Schemas: schemas, Development: true},
		Journal: journal, Timeout: time.Minute, Progress: func(string) {},
	}
	fmt.Fprintln(m.Out, "\nA gateway sells an ordinary API, from one file.")
	err = jobs.Buy(ctx, jobsURL, service.Examples[0].Input, func(result jobclient.Result) error {
		if result.Paid() {
			m.printPurchase(service.Title, &result.Purchase)
		}
		return nil
	})
	if err != nil {
		return "", "", fmt.Errorf("buy from the sample gateway: %w", err)
	}
	_, err = m.AwaitListing(ctx, jobsURL)
	return jobsURL, shop.ManifestURL, err
}

func (m *Market) openGateway(ctx context.Context, schemas *schemacheck.Checker) (*gateway.Shop, error) {
	api, apiErr := host(ctx, http.HandlerFunc(countWords))
	payTo, payeeErr := m.newPayee(ctx)
	listener, origin, listenErr := listen(ctx)
	if err := cmp.Or(apiErr, payeeErr, listenErr); err != nil {
		return nil, err
	}
	shop, err := gateway.Load(ctx, schemas, strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", payTo),
		"http://127.0.0.1:8402", origin, "http://127.0.0.1:8080", m.URL, "http://127.0.0.1:3000", api,
	).Replace(gateway.Starter), nil)
	if err != nil {
		return nil, err
	}
	g, err := gateway.New(ctx, gateway.Config{Shop: shop, Pool: m.GatewayPool, RPC: m.Buyer.Chains[0].RPC})
	if err == nil {
		m.Group.Go(func() error { return g.Serve(ctx, listener) })
	}
	return shop, err
}

// countWords is the API that the gateway's starter file describes.
func countWords(w http.ResponseWriter, r *http.Request) {
	var input passage
	if err := json.UnmarshalRead(r.Body, &input); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, `{"words":%d}`, len(strings.Fields(input.Text)))
}
