package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
)

const (
	channelCalls   = 1000
	callsAtOnce    = 10
	channelDeposit = "1.5"
)

var ticker = sample{
	name: "Price Ticker", description: "The latest trade of a stock, for callers who ask many times a second.",
	tags: []string{"stocks", "realtime"}, method: http.MethodGet, path: "/ticker", price: "0.001",
	options: []seller.Option{{Scheme: x402.SchemeExact}, {Scheme: x402.SchemeBatch}},
	inputs:  []input{{"symbol", "The stock's symbol", "ACME"}},
	output:  jsontext.Value(`{"symbol":"ACME","last":"41.07"}`),
}

// ShowChannel opens a seller who takes vouchers, makes a thousand calls through
// a payment channel, waits for their redemption, and closes the channel. It returns the seller's URL.
func (m *Market) ShowChannel(ctx context.Context) (string, error) {
	s, err := m.openShop(ctx, ticker)
	if err != nil {
		return "", err
	}
	b, request := *m.Buyer, buyer.Request{Method: s.method, URL: s.url()}
	b.Channels = &buyer.Channels{Key: channel.DeriveSessionKey([]byte(rand.Text()))}
	b.HTTP = httpclient.New(httpclient.Options{Timeout: timeout, IdleConnsPerHost: callsAtOnce})

	fmt.Fprintln(m.Out, "\nWith a payment channel, the buyer deposits once, and its calls wait for no ledger:")
	first, err := b.OpenChannel(ctx, request, channelDeposit)
	if err != nil {
		return "", fmt.Errorf("open a payment channel: %w", err)
	}
	id, asset := first.Channel.ID, b.AssetOf(first.Offer.Requirements)
	fmt.Fprintf(m.Out, "  Deposit: %s with the first call, in ledger %d, transaction %.12s…\n", asset.Format(first.Channel.Deposited), first.Outcome.Ledger, first.Outcome.Hash)

	began := time.Now()
	if err := payRepeatedly(ctx, &b, request, channelCalls-1); err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  %s: %d more calls at %s, %d at a time, in %.1f s\n", s.name, channelCalls-1, first.Charged(), callsAtOnce, time.Since(began).Seconds())

	var account buyer.ChannelAccount
	err = poll(ctx, "the calls to be redeemed", func() (bool, error) {
		record, err := b.ReadChannel(ctx, id)
		account = record.Account
		return account.OnChain.TotalClaimed.Cmp(account.Tally.Charged) == 0, err
	})
	if err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  Redemption: Souk paid the seller %s for the %d calls, by ledger %d\n", asset.Format(account.OnChain.TotalClaimed.Int()), channelCalls, account.Ledger)
	closed, err := b.CloseChannel(ctx, id, buyer.Closing{})
	if err != nil {
		return "", fmt.Errorf("close the payment channel: %w", err)
	}
	if _, err := m.AwaitListing(ctx, s.url()); err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  Closing: the buyer got %s back\n", asset.Format(closed.Refunded.Int()))
	return s.url(), nil
}

func payRepeatedly(ctx context.Context, b *buyer.Buyer, request buyer.Request, calls int) error {
	paying, ctx := errgroup.WithContext(ctx)
	paying.SetLimit(callsAtOnce)
	for range calls {
		paying.Go(func() error {
			purchase, err := b.Pay(ctx, request)
			if err == nil && (purchase.Channel == nil || !purchase.Paid()) {
				return fmt.Errorf("a call was not paid through its channel: %s", purchase.Summary())
			}
			return err
		})
	}
	return paying.Wait()
}
