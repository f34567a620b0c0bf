package selling

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestChannels(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	kinds := harness.Must((&x402.Client{URL: w.url}).Supported(t.Context())).Kinds
	var terms channel.Terms
	harness.Check(json.Unmarshal(kinds[slices.IndexFunc(kinds, func(k x402.Kind) bool { return k.Scheme == x402.SchemeBatch })].Extra, &terms))
	waitfor.True(t, "the channel contract", func() bool { return w.Entry(stellar.InstanceKey(terms.Contract)) != nil })
	w.each(t, map[string]func(*testing.T, *shop){
		"calls need no RPC, and closing pays both sides": callsNeedNoRPC,
		"parallel calls share one top-up":                parallelCallsShareTopUps,
		"a slow call passes its deposit on":              slowCallPassesItsDepositOn,
		"a buyer that lost its record recovers":          lostRecordIsRecovered,
		"two buyers with one key take turns":             twoBuyersTakeTurns,
		"a failed opening deposits nothing":              failedOpeningDepositsNothing,
		"a lost answer is charged once":                  lostAnswerIsChargedOnce,
		"a tool is metered":                              toolIsMeteredThroughAChannel,
		"the facilitator closes for a seller that left":  facilitatorClosesForALostSeller,
		"a seller redeems alone":                         sellerRedeemsAlone,
	})
}

var exactOrChannel = []seller.Option{{Scheme: x402.SchemeExact}, {Scheme: x402.SchemeBatch}}

func get(url string) buyer.Request { return buyer.Request{Method: http.MethodGet, URL: url} }

// sellThroughChannels fails any call to the path /fail.
func (s *shop) sellThroughChannels() *httptest.Server {
	route := seller.Route{Price: "0.01", TimeoutSeconds: 900, Options: exactOrChannel, Unlisted: true}
	server := httptest.NewServer(harness.Must(s.newSeller().Handler(route, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/fail" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		s.runs.Add(1)
		goods(w, r)
	}))))
	s.t.Cleanup(server.Close)
	return server
}

// channelBuyer returns the shop's buyer with no records.
func (s *shop) channelBuyer() *buyer.Buyer {
	b := s.buyer(s.payer)
	b.Channels = &buyer.Channels{Key: buyer.KeySigner{Key: s.payer}.SessionKey()}
	return b
}

func (s *shop) openChannel(b *buyer.Buyer, request buyer.Request, deposit string) channel.ID {
	s.t.Helper()
	purchase, err := b.OpenChannel(s.t.Context(), request, deposit)
	if err != nil {
		s.t.Fatal(err)
	}
	return purchase.Channel.ID
}

func (s *shop) payByVoucher(b *buyer.Buyer, url string) {
	s.t.Helper()
	if purchase, err := b.Pay(s.t.Context(), get(url)); err != nil || purchase.Channel == nil || purchase.Charged() != "0.01 USDC" || string(purchase.Response.Body) != "goods" {
		s.t.Errorf("got the error %v and %+v; want a call through the channel", err, purchase)
	}
}

// closeAndWant closes a channel, and checks that the buyer has lost just what the seller has earned.
func (s *shop) closeAndWant(b *buyer.Buyer, id channel.ID, closing buyer.Closing, earned int64, runs int32) buyer.Closed {
	s.t.Helper()
	closed, err := b.CloseChannel(s.t.Context(), id, closing)
	if err != nil {
		s.t.Fatal(err)
	}
	s.wantTotals(earned, runs)
	if spent := s.spent(); spent != earned {
		s.t.Errorf("the buyer is left %d poorer, want %d", spent, earned)
	}
	return closed
}

func (s *shop) spent() int64 { return 100*price - s.Balance(s.USDC(), s.payer.Address()) }

func callsNeedNoRPC(t *testing.T, s *shop) {
	url, b := s.sellThroughChannels().URL, s.channelBuyer()
	var rpcCalls atomic.Int32
	b.Chains[0].RPC = harness.Must(stellarrpc.New(s.Passphrase(), s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rpcCalls.Add(1)
		s.ServeHTTP(w, r)
	}))))
	payExactly := func(when string) {
		if purchase := harness.Must(b.Pay(t.Context(), get(url))); purchase.Channel != nil || !purchase.Paid() {
			t.Errorf("%s: %s", when, purchase.Summary())
		}
	}
	payExactly("before a channel is opened")

	id, before := s.openChannel(b, get(url), "0.5"), rpcCalls.Load()
	for range 5 {
		s.payByVoucher(b, url+"/other")
		response, err := (&http.Client{Transport: b}).Get(url)
		harness.Check(err)
		if body := harness.Must(io.ReadAll(response.Body)); response.Body.Close() != nil || string(body) != "goods" {
			t.Errorf("RoundTrip got %q", body)
		}
	}
	if purchase, err := b.Pay(t.Context(), get(url+"/fail")); err == nil || purchase.Paid() || !purchase.Waived() {
		t.Errorf("a failed call: got %+v, %v", purchase, err)
	}
	if calls := rpcCalls.Load() - before; calls != 0 {
		t.Errorf("the buyer made %d RPC calls", calls)
	}
	if closed := s.closeAndWant(b, id, buyer.Closing{}, 12*price, 12); closed.Refunded.Cmp(channel.Units(39*price)) != 0 {
		t.Errorf("%s was refunded", closed.Refunded)
	}
	payExactly("after it is closed")

	s.openChannel(b, get(url), "0.1")
	s.payByVoucher(b, url)
	s.closeAndWant(b, id, buyer.Closing{}, 15*price, 15)
}

func parallelCallsShareTopUps(t *testing.T, s *shop) {
	url, b := s.sellThroughChannels().URL, s.channelBuyer()
	id := s.openChannel(b, get(url), "0.2")
	var calls sync.WaitGroup
	for range 49 {
		calls.Go(func() { s.payByVoucher(b, url) })
	}
	calls.Wait()
	if s.spent() != 60*price {
		t.Errorf("50 calls took deposits of %d, want three of %d", s.spent(), 20*price)
	}
	s.closeAndWant(b, id, buyer.Closing{}, 50*price, 50)
}

func slowCallPassesItsDepositOn(t *testing.T, s *shop) {
	arrived, release := make(chan struct{}), make(chan struct{})
	url := s.sell(seller.Route{Options: exactOrChannel, Unlisted: true}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(arrived)
			<-release
		}
		goods(w, r)
	})
	b, store := s.channelBuyer(), new(oneRecord)
	b.Channels.Store = store
	id := s.openChannel(b, get(url), "0.1")
	for range 9 {
		s.payByVoucher(b, url)
	}
	var slow sync.WaitGroup
	slow.Go(func() { s.payByVoucher(b, url+"/slow") })
	<-arrived
	harness.Check(store.UpdateChannel(id, func(r *buyer.ChannelRecord) error {
		r.Account.DepositingUntil = time.Now()
		return nil
	}))
	s.payByVoucher(b, url)
	close(release)
	if slow.Wait(); s.spent() != 20*price {
		t.Errorf("the deposits came to %d, want two of %d", s.spent(), 10*price)
	}
	s.closeAndWant(b, id, buyer.Closing{}, 12*price, 12)
}

// A oneRecord stores a single channel.
type oneRecord struct {
	mu     sync.Mutex
	record buyer.ChannelRecord
}

func (o *oneRecord) Channel(channel.ID) (buyer.ChannelRecord, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.record, nil
}

func (o *oneRecord) UpdateChannel(_ channel.ID, change func(*buyer.ChannelRecord) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return change(&o.record)
}

func lostRecordIsRecovered(t *testing.T, s *shop) {
	url, b := s.sellThroughChannels().URL, s.channelBuyer()
	store := new(oneRecord)
	b.Channels.Store = store
	id := s.openChannel(b, get(url), "0.3")
	s.payByVoucher(b, url)

	store.record.Account = buyer.ChannelAccount{}
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() { s.payByVoucher(b, url) })
	}
	calls.Wait()

	withKeyAlone := s.channelBuyer()
	if found, err := withKeyAlone.FindChannels(t.Context(), get(url)); err != nil || len(found) != 1 || found[0] != id {
		t.Fatalf("found %v, %v", found, err)
	}
	s.closeAndWant(withKeyAlone, id, buyer.Closing{}, 10*price, 10)
}

func twoBuyersTakeTurns(_ *testing.T, s *shop) {
	url, first, second := s.sellThroughChannels().URL, s.channelBuyer(), s.channelBuyer()
	id := s.openChannel(first, get(url), "0.1")
	for i, b := range []*buyer.Buyer{second, first, second, first, first, second} {
		time.Sleep(2 * time.Millisecond) // Vouchers are timed in milliseconds.
		if i == 0 {
			s.openChannel(b, get(url), "0.1")
		} else {
			s.payByVoucher(b, url)
		}
	}
	s.closeAndWant(first, id, buyer.Closing{}, 7*price, 7)
}

func failedOpeningDepositsNothing(t *testing.T, s *shop) {
	url, b := s.sellThroughChannels().URL, s.channelBuyer()
	for says, open := range map[string]struct{ url, deposit string }{
		"HTTP 400":                   {url + "/fail", "0.1"},
		"needs at least 0.1 USDC":    {url, "0.09"},
		"deposit is 0 USDC":          {url, "0"},
		"the deposit is not valid":   {url, "lots"},
		"balance is too low":         {url, "2"},
		"offers no payment channel":  {s.sell(seller.Route{}, goods), "0.1"},
		"and asked for no payment, ": {s.serve(http.HandlerFunc(goods)), "0.1"},
	} {
		if _, err := b.OpenChannel(t.Context(), get(open.url), open.deposit); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	b.Channels.MaxDelay = time.Hour
	if _, err := b.OpenChannel(t.Context(), get(url), "0.1"); !errors.Is(err, buyer.ErrDelay) {
		t.Errorf("got %v, want the delay refused", err)
	}
	if purchase := harness.Must(b.Pay(t.Context(), get(url))); purchase.Channel != nil || s.spent() != price {
		t.Errorf("%d was spent, and then %s", s.spent(), purchase.Summary())
	}
}

// A lossyTransport drops the answer to a paid request.
type lossyTransport struct{ drop atomic.Bool }

func (l *lossyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := harness.Client.Do(r)
	if err == nil && r.Header.Get(x402.HeaderPaymentSignature) != "" && l.drop.Swap(false) {
		return nil, errors.Join(io.ErrUnexpectedEOF, response.Body.Close())
	}
	return response, err
}

func lostAnswerIsChargedOnce(t *testing.T, s *shop) {
	url, b, transport := s.sellThroughChannels().URL, s.channelBuyer(), new(lossyTransport)
	b.HTTP = &http.Client{Transport: transport}
	id := s.openChannel(b, get(url), "0.1")
	transport.drop.Store(true)
	if _, err := b.Pay(t.Context(), get(url)); err == nil || !strings.Contains(err.Error(), "no charge is confirmed, but the seller holds a voucher for 0.01 USDC") {
		t.Errorf("got %v", err)
	}
	s.payByVoucher(b, url)
	s.closeAndWant(b, id, buyer.Closing{}, 3*price, 3)
}

func toolIsMeteredThroughAChannel(t *testing.T, s *shop) {
	b, request := s.channelBuyer(), callTide(s.sellTides(exactOrChannel...), `{"name":"Bergen"}`)
	id := s.openChannel(b, request, "0.1")
	if purchase := harness.Must(b.Pay(t.Context(), request)); !strings.HasPrefix(purchase.Summary(), "0.004 USDC was paid through the payment channel") {
		t.Error(purchase.Summary())
	}
	s.closeAndWant(b, id, buyer.Closing{}, 80_000, 2)
}

func facilitatorClosesForALostSeller(t *testing.T, s *shop) {
	server, b := s.sellThroughChannels(), s.channelBuyer()
	id := s.openChannel(b, get(server.URL), "0.1")
	server.Close()
	if _, err := b.CloseChannel(t.Context(), id, buyer.Closing{}); !errors.Is(err, buyer.ErrNotClosed) {
		t.Errorf("got %v", err)
	}
	s.closeAndWant(b, id, buyer.Closing{Facilitator: &x402.Client{URL: s.url}}, price, 1)
}
