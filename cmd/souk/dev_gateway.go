package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/provider"
	"github.com/souk402/souk/internal/provider/client"
	"github.com/souk402/souk/internal/provider/gateway"
	"github.com/souk402/souk/internal/schemacheck"
)

// showGateway sells a sample API with the starter file, buys a job, and verifies the provider.
func (d *devRun) showGateway(ctx context.Context) error {
	schemas := schemacheck.New()
	context.AfterFunc(ctx, schemas.Close)
	shop, err := d.openGateway(ctx, schemas)
	if err != nil {
		return fmt.Errorf("start the sample gateway: %w", err)
	}
	service := &shop.Manifest.Services[0]
	createURL, input := shop.Manifest.CreateURL(service), service.Examples[0].Input
	jobs := client.Client{
		Buyer: d.Buyer, Manifests: provider.Reader{Schemas: schemas, Development: true},
		Journal: filepath.Join(d.dir, "jobs"), Patience: time.Minute, Tell: func(string) {},
	}
	fmt.Println("\nA gateway sells an ordinary API, from one file.")
	err = jobs.Buy(ctx, createURL, input, func(result client.Result) error {
		if result.Paid() {
			d.PrintPurchase(service.Title, &result.Purchase)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("buy from the sample gateway: %w", err)
	}
	if _, err := d.AwaitListing(ctx, createURL); err != nil {
		return err
	}
	d.suggest("Buy a job from the gateway", "pay", "--dev", "--data-dir", d.dir, createURL, "--data", `{"text":"one two three"}`)
	d.suggest("Verify the gateway against Provider Standard v1", "check", "--dev", "--pay", shop.ManifestURL)
	return nil
}

func (d *devRun) openGateway(ctx context.Context, schemas *schemacheck.Checker) (*gateway.Shop, error) {
	api, err := demo.Host(ctx, func(string) http.Handler { return http.HandlerFunc(countWords) })
	if err != nil {
		return nil, err
	}
	listener, err := listen(ctx, "127.0.0.1", 0, "PORT")
	if err != nil {
		return nil, err
	}
	shop, err := gateway.Load(ctx, schemas, strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", d.newAccount().Address()),
		"http://127.0.0.1:8402", "http://"+listener.Addr().String(),
		"http://127.0.0.1:8080", d.URL,
		"http://127.0.0.1:3000", api,
	).Replace(gateway.Starter), nil)
	if err != nil {
		return nil, err
	}
	pool, err := gateway.OpenSchema(ctx, d.db.url, generalConnections)
	if err != nil {
		return nil, err
	}
	g, err := gateway.New(ctx, gateway.Config{Shop: shop, Pool: pool, RPC: d.Buyer.Chains[0].RPC})
	if err != nil {
		pool.Close()
		return nil, err
	}
	d.group.Go(func() error {
		defer pool.Close()
		return g.Serve(ctx, listener)
	})
	return shop, nil
}

func countWords(w http.ResponseWriter, r *http.Request) {
	var input struct {
		Text string `json:"text"`
	}
	if err := json.UnmarshalRead(r.Body, &input); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, `{"words":%d}`, len(strings.Fields(input.Text)))
}
