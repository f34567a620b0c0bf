package seller

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A channelKeeper calls every voucher valid, and notes what it is asked to settle.
type channelKeeper struct {
	settled []channel.Payload
}

func (*channelKeeper) Supported(context.Context) (x402.Supported, error) {
	extra := fmt.Sprintf(`{"areFeesSponsored":true,"settlementContract":%q,"receiverAuthorizer":%q,"withdrawDelay":86400,"voucherManager":["facilitator"],"minDeposits":{%[3]q:"1000000"}}`,
		stellar.ContractAddress([32]byte{1}), stellar.AccountAddress([32]byte{2}), stellar.Testnet.USDC)
	return x402.Supported{Kinds: []x402.Kind{{Version: x402.Version, Scheme: x402.SchemeBatch, Network: stellar.Testnet.ID, Extra: jsontext.Value(extra)}}}, nil
}

func (*channelKeeper) VerifyWithKey(context.Context, x402.Request, string) (x402.VerifyResponse, error) {
	return x402.VerifyResponse{IsValid: true, Extra: jsontext.Value(`{"pendingId":"ab"}`)}, nil
}

func (f *channelKeeper) Settle(_ context.Context, request x402.Request, _ string) (x402.SettleResponse, string, error) {
	f.settled = append(f.settled, must(channel.ParsePayload(request.Payload.Payload)))
	return x402.SettleResponse{Success: true}, "", nil
}

var instant = []Option{{Scheme: x402.SchemeBatch}}

func TestTheLeastDepositCoversACall(t *testing.T) {
	s := newSeller(t, new(channelKeeper))
	for price, want := range map[string]string{"0.01": "1000000", "2": "20000000"} {
		extra := typedDemand(must(s.Handler(Route{Price: price, Options: instant}, free)), "/").Accepts[0].Extra
		if got := must(channel.ParseExtra(extra)).MinDeposit.String(); got != want || strings.Contains(string(extra), "minDeposits") {
			t.Errorf("at %s, got %s", price, extra)
		}
	}
}

func TestAChannelCannotPayAMuxedAccount(t *testing.T) {
	muxed := Option{Scheme: x402.SchemeBatch, PayTo: "MA7QYNF7SOWQ3GLR2BGMZEHXAVIRZA4KVWLTJJFC7MGXUA74P7UJUAAAAAAAAAAAACJUQ"}
	if _, err := newSeller(t, new(channelKeeper)).Handler(Route{Price: "1", Options: []Option{muxed}}, free); err == nil || !strings.Contains(err.Error(), "an M address") {
		t.Errorf("got %v", err)
	}
}

func TestAVoucherEndsWithItsPendingIDAndIsForgotten(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound} {
		facilitator, key := new(channelKeeper), channel.NewSessionKey([32]byte{})
		s := newSeller(t, facilitator)
		h := must(s.Handler(Route{Price: "1", Options: instant}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })))
		terms := typedDemand(h, "/").Accepts[0]
		c := must(channel.For(terms, stellar.MustAddress(keypair.MustRandom().Address()), key.Address(), channel.Salt{}))
		voucher := key.Sign(new(channel.Tally).Next(c.ID, must(channel.ParseAmount(terms.Amount)), time.Now()))

		got := get(h, "/", must(x402.EncodeHeader(x402.Payload{Version: x402.Version, Accepted: terms, Payload: c.Payload(voucher).JSON()})))
		if got.Code != status || got.Header().Get(x402.HeaderPaymentResponse) == "" || len(s.claims.bySpend) > 0 {
			t.Errorf("got %d %v, and %d claims are left", got.Code, got.Header(), len(s.claims.bySpend))
		}
		if sent := facilitator.settled; len(sent) != 1 || sent[0].PendingID != "ab" || sent[0].Cancel != (status != http.StatusOK) {
			t.Errorf("after a %d, settled %+v", status, sent)
		}
	}
}
