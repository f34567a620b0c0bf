package wallet

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var channelOption = x402.Requirements{
	Scheme: x402.SchemeBatch, Network: stellar.Testnet.ID, Asset: usdc.Contract, PayTo: payee.String(), Amount: "10000", MaxTimeoutSeconds: 60,
	Extra: channel.Extra{VoucherManager: channel.ManagedByFacilitator, Terms: channel.Terms{
		FeesSponsored: true, Contract: stellar.ContractAddress([32]byte{1}), ReceiverAuthorizer: payer, WithdrawDelay: 3600,
	}}.JSON(),
}

// storeChannel gives a wallet an open channel that holds a balance.
func storeChannel(w *Wallet, signer buyer.KeySigner, balance int64) channel.Channel {
	terms := buyer.ChannelTerms{Accepted: channelOption, Payer: stellar.MustAddress(signer.Address()), SessionKey: signer.SessionKey().Address(), TopUp: channel.Units(balance)}
	c := must(terms.Channel())
	must(0, w.UpdateChannel(c.ID, func(r *buyer.ChannelRecord) error {
		r.Terms, r.Account.OnChain.Balance, r.Account.ReadAt = terms, terms.TopUp, time.Now()
		return nil
	}))
	return c
}

func TestADepositCountsAgainstTheDayUntilItIsRefunded(t *testing.T) {
	t.Parallel()
	now := lateEvening
	w := atTime(t.TempDir(), &now)
	c := storeChannel(w, buyer.KeySigner{Key: keypair.MustRandom()}, 8*tenth)
	deposit := func(limit string) {
		t.Helper()
		spend := spendOf(4 * tenth)
		spend.Channel, spend.Deposit, spend.To = &c, true, c.Contract
		if expectLimit(t, w.reserve(spend), limit); limit == "" {
			w.Record(spend.Authorization, landing.Outcome{Status: landing.Landed})
		}
	}
	setLimits(t, w, Limits{PerCall: "0.01", PerDay: "1", Allowed: []string{c.Contract.String()}})
	deposit(LimitAllowed)
	setLimits(t, w, Limits{PerCall: "0.01", PerDay: "1", Allowed: []string{payee.String()}})
	deposit("")
	now = now.Add(time.Hour) // so that the refund reaches into an earlier file
	deposit("")
	deposit(LimitPerDay)

	for range 2 { // Reading the closed channel again refunds nothing more.
		must(0, w.UpdateChannel(c.ID, func(r *buyer.ChannelRecord) error {
			r.Account.OnChain = channel.State{Balance: channel.Units(3 * tenth), TotalClaimed: channel.Units(3 * tenth), RefundNonce: 1}
			return nil
		}))
		expectLeft(t, w, 7*tenth)
	}
	history := must(w.History())
	if got, want := history[0].Cost()+"; "+history[1].Cost(), "0.3 USDC of a deposit of 0.4 USDC; 0 USDC of a deposit of 0.4 USDC"; got != want || history[0].PayTo != payee {
		t.Errorf("got %q to %s, want %q", got, history[0].PayTo, want)
	}
}

func TestARefundIsTakenOffOnlyItsChannelsLatestDeposit(t *testing.T) {
	t.Parallel()
	now := lateEvening
	w := atTime(t.TempDir(), &now)
	closed, other := storeChannel(w, buyer.KeySigner{Key: keypair.MustRandom()}, 2*tenth), storeChannel(w, buyer.KeySigner{Key: keypair.MustRandom()}, tenth)
	for _, c := range []channel.Channel{closed, closed, other} {
		spend := spendOf(tenth)
		spend.Channel, spend.Deposit, now = &c, true, now.Add(time.Second)
		expectLimit(t, w.reserve(spend), "")
		w.Record(spend.Authorization, landing.Outcome{Status: landing.Landed})
	}
	// An account that is restored from a copy sees the refund a second time.
	account := w.channelFile(closed.ID, accountSuffix)
	before := must(os.ReadFile(account))
	for range 2 {
		must(0, os.WriteFile(account, before, 0o600))
		must(0, w.UpdateChannel(closed.ID, func(r *buyer.ChannelRecord) error {
			r.Account.OnChain = channel.State{Balance: channel.Units(tenth), TotalClaimed: channel.Units(tenth), RefundNonce: 1}
			return nil
		}))
	}
	var costs string
	for _, p := range must(w.History()) {
		costs += p.Cost() + "; "
	}
	if want := "a deposit of 0.1 USDC; 0 USDC of a deposit of 0.1 USDC; a deposit of 0.1 USDC; "; costs != want {
		t.Errorf("the history is %q, want %q", costs, want)
	}
}

func TestADamagedAccountIsOnlyLostButDamagedTermsAreNamed(t *testing.T) {
	t.Parallel()
	w := At(t.TempDir())
	c := storeChannel(w, buyer.KeySigner{Key: keypair.MustRandom()}, tenth)
	must(0, os.Truncate(w.channelFile(c.ID, accountSuffix), 40))
	if record, err := w.Channel(c.ID); err != nil || !record.InUse() || !record.Account.Left().IsZero() {
		t.Errorf("got %+v, %v", record, err)
	}
	must(0, os.Truncate(w.channelFile(c.ID, termsSuffix), 40))
	if _, err := w.ChannelsOf(c.Payer); err == nil || !strings.Contains(err.Error(), c.ID.String()+termsSuffix) {
		t.Errorf("got %v", err)
	}
}

// An instantSeller serves whoever sends a payment, with no network.
type instantSeller struct{ demand string }

func (s instantSeller) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if r.Header.Get(x402.HeaderPaymentSignature) == "" {
		w.Header().Set(x402.HeaderPaymentRequired, s.demand)
		w.WriteHeader(http.StatusPaymentRequired)
	}
	return w.Result(), nil
}

// channelBuyer has no RPC.
func channelBuyer(w *Wallet, signer buyer.KeySigner) *buyer.Buyer {
	demand := must(x402.EncodeHeader(x402.PaymentRequired{Version: x402.Version, Accepts: []x402.Requirements{channelOption}}))
	return &buyer.Buyer{
		Signer: signer, Chains: []buyer.Chain{{Network: stellar.Testnet, Assets: []stellar.Asset{usdc}}},
		Budget: w, Channels: w.Channels(signer), HTTP: &http.Client{Transport: instantSeller{demand}},
	}
}

var channelRequest = buyer.Request{Method: http.MethodGet, URL: "https://shop.example/a"}

func TestACallThroughAChannelObeysAllLimitsButTheDays(t *testing.T) {
	t.Parallel()
	w, signer := At(t.TempDir()), buyer.KeySigner{Key: keypair.MustRandom()}
	c := storeChannel(w, signer, tenth)
	for limit, limits := range map[string]Limits{
		"":           {PerCall: "0.001", PerDay: "0"},
		LimitPerCall: {PerCall: "0.0009", PerDay: "1"},
		LimitAllowed: {PerCall: "0.001", PerDay: "1", Allowed: []string{"other.example"}},
	} {
		setLimits(t, w, limits)
		_, err := channelBuyer(w, signer).Pay(t.Context(), channelRequest)
		expectLimit(t, err, limit)
	}
	if record := must(w.Channel(c.ID)); record.Account.Left().Cmp(channel.Units(tenth-10_000)) != 0 {
		t.Errorf("%s is left", record.Account.Left())
	}
	if _, err := channelBuyer(w, buyer.KeySigner{Key: keypair.MustRandom()}).Pay(t.Context(), channelRequest); !errors.Is(err, buyer.ErrNoChannel) {
		t.Errorf("with another key: got %v", err)
	}
}

// BenchmarkCallThroughAChannel measures the buyer's share of a paid call, with the wallet's files.
func BenchmarkCallThroughAChannel(b *testing.B) {
	w, signer := At(b.TempDir()), buyer.KeySigner{Key: keypair.MustRandom()}
	storeChannel(w, signer, 1<<60)
	payer := channelBuyer(w, signer)
	for b.Loop() {
		must(payer.Pay(b.Context(), channelRequest))
	}
}
