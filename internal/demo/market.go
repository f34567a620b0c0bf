// Package demo is the market of souk dev: sample sellers, a gateway, prepaid balances, and a
// buyer who pays. It calls the service only through its public routes, and prints only
// what those routes and the ledger say.
package demo

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/buyer"
)

// A Market is a running service on a test network, with a funded buyer.
type Market struct {
	URL   string
	Buyer *buyer.Buyer
	Out   io.Writer
	// Open creates an account that can receive what sellers charge in.
	Open func(ctx context.Context, account string) error
	// FirstPayee is the key of the first sample seller, once it has opened.
	FirstPayee *keypair.Full

	// GatewayPool is the database of both sample gateways, and Group runs them.
	GatewayPool *pgxpool.Pool
	Group       *errgroup.Group
}

// newPayee opens an account that can be paid, and returns its address.
func (m *Market) newPayee(ctx context.Context) (string, error) {
	key := keypair.MustRandom()
	m.FirstPayee = cmp.Or(m.FirstPayee, key)
	return key.Address(), m.Open(ctx, key.Address())
}

// listen opens a loopback port, and returns its origin too.
func listen(ctx context.Context) (net.Listener, string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", fmt.Errorf("listen for a sample: %w", err)
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// host serves a handler on a loopback port until ctx ends, and returns its origin.
func host(ctx context.Context, handler http.Handler) (string, error) {
	listener, origin, err := listen(ctx)
	if err == nil {
		go func() { _ = httpapi.Serve(ctx, listener, handler, time.Second) }()
	}
	return origin, err
}

// Trade opens the sample sellers until ctx ends, pays each, and then has some
// of them change their terms. It returns the listing with the most versions.
func (m *Market) Trade(ctx context.Context) (*Listing, error) {
	sellers := make([]*shop, len(samples))
	for i, sample := range samples {
		var err error
		if sellers[i], err = m.openShop(ctx, sample); err != nil {
			return nil, err
		}
	}

	fmt.Fprintln(m.Out, "\nA buyer pays each sample seller, and Souk lists what was sold:")
	purchases := make([]*buyer.Purchase, len(sellers))
	var paying errgroup.Group
	for i, s := range sellers {
		paying.Go(func() (err error) { purchases[i], err = m.pay(ctx, s); return err })
	}
	if err := paying.Wait(); err != nil {
		return nil, err
	}
	listings := make([]*Listing, len(sellers))
	for i, s := range sellers {
		m.printPurchase(s.name, purchases[i])
		var err error
		listings[i], err = m.awaitListing(ctx, s.url(), func(v version) bool { return isPublished(v) && (!s.claimsDomain || v.Trust == "domain_verified") })
		if err != nil {
			return nil, err
		}
	}

	fmt.Fprintln(m.Out, "\nThree sellers change their terms, and their listings follow:")
	if err := m.raisePrice(ctx, sellers[0], listings[0]); err != nil {
		return nil, err
	}
	if err := m.changePayee(ctx, sellers[1], listings[1]); err != nil {
		return nil, err
	}
	return listings[0], m.retire(ctx, sellers[2], listings[2])
}

// A Show is one part of the market's story. It prints to the market that it is given.
type Show func(*Market) error

// Together runs shows at the same time, since each mostly waits for ledgers. The first prints as it goes, and the others follow in order.
func (m *Market) Together(first Show, others ...Show) error {
	outputs := make([]bytes.Buffer, len(others))
	var group errgroup.Group
	for i, show := range others {
		own := *m
		own.Out = &outputs[i]
		group.Go(func() error { return show(&own) })
	}
	err := cmp.Or(first(m), group.Wait())
	for i := range outputs {
		fmt.Fprint(m.Out, &outputs[i])
	}
	return err
}

func (m *Market) raisePrice(ctx context.Context, s *shop, listing *Listing) error {
	s.price = "0.01"
	return m.payAgain(ctx, s, " raises its price", listing, func(v version) bool {
		return len(v.Content.Accepts) > 0 && v.Content.Accepts[0].Amount == "100000"
	})
}

func (m *Market) changePayee(ctx context.Context, s *shop, listing *Listing) error {
	payTo, err := m.newPayee(ctx)
	if err != nil {
		return err
	}
	// The middleware would warn that the listing has another owner, which is what this goes on to change.
	s.payTo, s.logger = payTo, slog.New(slog.DiscardHandler)
	return m.payAgain(ctx, s, " names a new payee", listing, func(v version) bool { return v.Owner == payTo })
}

func (m *Market) retire(ctx context.Context, s *shop, listing *Listing) error {
	s.routes.Store(http.NewServeMux())
	fmt.Fprintf(m.Out, "  %s stops selling, and asks for a recheck\n", s.name)
	if err := apiclient.Service(m.URL).Post(ctx, "/discovery/resources/"+listing.ID+"/recheck", nil, new(any)); err != nil {
		return err
	}
	return m.await(ctx, listing, func(v version) bool { return v.State == "quarantined" })
}

func (m *Market) payAgain(ctx context.Context, s *shop, news string, listing *Listing, until func(version) bool) error {
	if err := m.deploy(ctx, s); err != nil {
		return err
	}
	purchase, err := m.pay(ctx, s)
	if err != nil {
		return err
	}
	m.printPurchase(s.name+news, purchase)
	return m.await(ctx, listing, until)
}

func (m *Market) pay(ctx context.Context, s *shop) (*buyer.Purchase, error) {
	request := buyer.Request{Method: s.method, URL: s.url()}
	purchase, err := m.Buyer.Pay(ctx, request)
	// Some of the nodes behind a public RPC learn of a new account several ledgers late.
	for began := time.Now(); purchase == nil && ctx.Err() == nil && time.Since(began) < 45*time.Second; {
		time.Sleep(time.Second)
		purchase, err = m.Buyer.Pay(ctx, request)
	}
	if err != nil {
		return nil, fmt.Errorf("pay %s: %w", s.name, err)
	}
	if !purchase.Paid() {
		return nil, fmt.Errorf("pay %s: %s", s.name, purchase.Summary())
	}
	return purchase, nil
}

// printPurchase prints a payment as the ledger recorded it.
func (m *Market) printPurchase(title string, purchase *buyer.Purchase) {
	paid := purchase.Charged()
	if paid != purchase.Offer.Price {
		paid += " of " + purchase.Offer.Price
	}
	fmt.Fprintf(m.Out, "  %s: paid %s in ledger %d, transaction %.12s…\n", title, paid, purchase.Outcome.Ledger, purchase.Outcome.Hash)
}
