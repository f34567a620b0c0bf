package wallet

import (
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

const tenth = sandbox.Unit / 10

var (
	payer, payee = stellar.MustAddress(stellar.Pubnet.USDCIssuer), stellar.MustAddress(stellar.Testnet.USDCIssuer)
	usdc         = stellar.Testnet.DefaultAsset()
	nonces       atomic.Int64
	// lateEvening is close enough to midnight that a window from it touches three dates.
	lateEvening = time.Date(2026, 3, 1, 23, 55, 0, 0, time.UTC)
)

// spendOf returns a payment that has expired by the ledger of the next.
func spendOf(amount int64) buyer.Spend {
	nonce := nonces.Add(1)
	return buyer.Spend{
		Request: buyer.Request{Method: "GET", URL: "https://me:secret@shop.example/a?key=secret"}, Chain: buyer.Chain{Network: stellar.Testnet}, Asset: usdc,
		Authorization: landing.Authorization{
			Transfer: stellar.Transfer{Asset: stellar.MustAddress(usdc.Contract), From: payer, To: payee, Amount: big.NewInt(amount)},
			Nonce:    nonce, Since: uint32(nonce), Expiration: uint32(nonce) + 1,
		},
	}
}

func atTime(dir string, now *time.Time) *Wallet {
	w := At(dir)
	w.now = func() time.Time { return *now }
	return w
}

func setLimits(t rapid.TB, w *Wallet, limits Limits) {
	t.Helper()
	if _, err := w.SetLimits(func(l *Limits) error { *l = limits; return nil }); err != nil {
		t.Fatal(err)
	}
}

// expectLimit takes "" for no error.
func expectLimit(t *testing.T, err error, want string) {
	t.Helper()
	if limit, ok := errors.AsType[*LimitError](err); ok && limit.Limit != want || !ok && (err != nil || want != "") {
		t.Fatalf("got %v, want the limit %q", err, want)
	}
}

func expectLeft(t *testing.T, w *Wallet, want int64) {
	t.Helper()
	if today, err := w.Allowance(stellar.Testnet, usdc); err != nil || today.Left.Int64() != want {
		t.Fatalf("%v is left, want %d: %v", today.Left, want, err)
	}
}

func TestAPaymentCountsForADayAndTheTimeItMayTakeToLand(t *testing.T) {
	now := lateEvening
	w := atTime(t.TempDir(), &now)
	setLimits(t, w, Limits{PerCall: "1", PerDay: "0.3"})
	for _, step := range []struct {
		after  time.Duration
		amount int64
		limit  string
	}{
		{0, tenth, ""}, {time.Hour, tenth, ""}, {24*time.Hour + 6*time.Minute, tenth, ""},
		{window - time.Second, 1, LimitPerDay}, {window, tenth + 1, LimitPerDay}, {window, tenth, ""},
		{30 * window, 3 * tenth, ""},
	} {
		now = lateEvening.Add(step.after)
		expectLimit(t, w.reserve(spendOf(step.amount)), step.limit)
	}
	history, err := w.History()
	if err != nil || len(history) != 5 || !history[0].Time.Equal(lateEvening) || history[4].Price != "0.3 USDC" || history[0].Resource != "https://shop.example/a" {
		t.Errorf("got %+v, %v", history, err)
	}
}

func TestAnOldPaymentCountsWhileItCanStillLand(t *testing.T) {
	now := lateEvening
	w := atTime(t.TempDir(), &now)
	setLimits(t, w, Limits{PerCall: "1", PerDay: "0.1"})
	old, next := spendOf(tenth), spendOf(1)
	expectLimit(t, w.reserve(old), "")
	now, next.Since = now.Add(2*window), old.Since
	expectLimit(t, w.reserve(next), LimitPerDay)
	next.Since = old.Expiration
	expectLimit(t, w.reserve(next), "")
}

func TestAClockThatWasOnceAheadDoesNotLiftTheLimit(t *testing.T) {
	var now time.Time
	w := atTime(t.TempDir(), &now)
	setLimits(t, w, Limits{PerCall: "1", PerDay: "0.2"})
	for day := range recentDays {
		now = lateEvening.AddDate(1, 0, day)
		expectLimit(t, w.reserve(spendOf(1)), "")
	}
	now = lateEvening
	expectLimit(t, w.reserve(spendOf(tenth)), "")
	expectLimit(t, w.reserve(spendOf(tenth)), LimitPerDay)
}

func chainOf(t *testing.T, network stellar.Network, url string) buyer.Chain {
	rpc, err := stellarrpc.New(network.Passphrase, url)
	if err != nil {
		t.Fatal(err)
	}
	return buyer.Chain{Network: network, RPC: rpc, Assets: []stellar.Asset{network.DefaultAsset()}}
}

func TestOnlyWhatExpiredUnspentIsFreed(t *testing.T) {
	t.Parallel()
	net, w := sandboxtest.Start(t, sandboxtest.Manual), At(t.TempDir())
	setLimits(t, w, Limits{PerCall: "0.1", PerDay: "0.3"})
	b := &buyer.Buyer{Signer: buyer.KeySigner{Key: net.NewAccount(sandbox.Unit)}, Chains: []buyer.Chain{chainOf(t, stellar.Testnet, net.URL)}, Budget: w}
	payTo := net.NewAccount(0).Address()
	sign := func(timeout int, limit string) *buyer.Payment {
		t.Helper()
		payment, _, err := b.Accept(t.Context(), buyer.Request{URL: "https://shop.example"}, x402.PaymentRequired{Accepts: []x402.Requirements{{
			Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: usdc.Contract, PayTo: payTo, Amount: "1000000", MaxTimeoutSeconds: timeout, Extra: x402.SponsoredFees(),
		}}})
		expectLimit(t, err, limit)
		return payment
	}
	collected, dropped, held := sign(30, ""), sign(30, ""), sign(300, "")
	var envelope xdr.TransactionEnvelope
	_ = xdr.SafeUnmarshalBase64(collected.Payload.Transaction(), &envelope)
	hash, err := net.Land(envelope)
	if err != nil {
		t.Fatal(err)
	}
	pending, _ := held.Authorization()
	w.Record(pending, landing.Outcome{Status: landing.Pending})

	authorization, _ := dropped.Authorization()
	net.CloseLedgers(int(authorization.Expiration - net.Latest().Sequence - 1))
	sign(30, LimitPerDay) // It can land in one more ledger.
	net.CloseLedger()
	net.SetFaults(func(call sandbox.Request) sandbox.Fault {
		return map[string]sandbox.Fault{"getLedgerEntries": sandbox.Unavailable}[call.Method]
	})
	sign(30, LimitPerDay) // The chain has not shown that it is unspent.
	net.SetFaults(nil)
	sign(30, "")
	sign(30, LimitPerDay)

	history, err := w.History()
	var statuses []Status
	for _, p := range history {
		statuses = append(statuses, p.Status)
	}
	if err != nil || !slices.Equal(statuses, []Status{Paid, Unpaid, Pending, Pending}) || history[0].Transaction != hash {
		t.Errorf("got %+v, %v", history, err)
	}
	overview, err := w.Overview(t.Context(), stellar.MustAddress(b.Signer.Address()), b.Chains)
	if want := (Holding{Network: stellar.Testnet, Balance: "0.9 USDC", SpentToday: "0.3 USDC", LeftToday: "0 USDC"}); err != nil || overview.Holdings[0] != want {
		t.Errorf("got %+v, %v", overview, err)
	}
}

// recordOf reserves these payments in a new wallet, and returns the file that holds them.
func recordOf(t *testing.T, spends ...buyer.Spend) (w *Wallet, path, text string) {
	w = atTime(t.TempDir(), &lateEvening)
	for _, spend := range spends {
		expectLimit(t, w.reserve(spend), "")
	}
	path = filepath.Join(w.recordDir(), fileName(lateEvening))
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return w, path, string(content)
}

func TestALineThatACrashCutShortIsSkipped(t *testing.T) {
	torn := spendOf(1)
	torn.Request.Tool = &buyer.Tool{Name: "été \"\x01\" 🌧"}
	w, path, text := recordOf(t, spendOf(tenth), torn)
	for end := strings.LastIndex(text, "\n"); end < len(text); end++ {
		writeFile(t, path, text[:end])
		expectLeft(t, w, 9*tenth)
	}
	expectLimit(t, w.reserve(spendOf(tenth)), "")
	expectLeft(t, w, 8*tenth)
	expectLeft(t, atTime(filepath.Dir(w.dir), &lateEvening), 8*tenth)
}

func TestADamagedLineStopsPaymentsUntilItIsMended(t *testing.T) {
	for _, damage := range [][2]string{{`"1000000"`, `"-1000000"`}, {`"1000000"`, `""`}, {`{"time"`, `"time"`}, {"stellar:testnet", "stellar:"}} {
		w, path, text := recordOf(t, spendOf(tenth))
		writeFile(t, path, strings.Replace(text, damage[0], damage[1], 1))
		if err := w.reserve(spendOf(1)); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v", damage, err)
		}
		writeFile(t, path, text)
		expectLeft(t, w, 9*tenth)
	}
}

func TestARunningWalletRereadsAFileThatWasEdited(t *testing.T) {
	w, path, text := recordOf(t, spendOf(1), spendOf(2), spendOf(3))
	expectLeft(t, w, 10*tenth-6)
	writeFile(t, path, text[strings.LastIndex(text, "\n")+1:]+"\n")
	expectLimit(t, atTime(filepath.Dir(w.dir), &lateEvening).reserve(spendOf(tenth)), "")
	expectLeft(t, w, 9*tenth-3)
}

func TestWalletsThatShareAFolderNeverPassTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 10
	root := t.TempDir()
	seeded.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		if err != nil {
			t.Fatal(err)
		}
		now := lateEvening
		wallets := []*Wallet{atTime(dir, &now), atTime(dir, &now), atTime(dir, &now)}
		setLimits(t, wallets[0], Limits{PerCall: "1", PerDay: stellar.FormatUnits(big.NewInt(limit), usdc.Decimals)})
		type signed struct {
			buyer.Spend
			at     time.Time
			status landing.Status
		}
		var all []*signed
		for range rapid.IntRange(1, 5).Draw(t, "rounds") {
			now = now.Add(rapid.SampledFrom([]time.Duration{0, time.Hour, 12 * time.Hour, window - time.Second, window}).Draw(t, "wait"))
			if restarts := rapid.IntRange(0, len(wallets)).Draw(t, "restarts"); restarts < len(wallets) {
				wallets[restarts] = atTime(dir, &now)
			}
			if len(all) > 0 {
				if s := all[rapid.IntRange(0, len(all)-1).Draw(t, "decided")]; s.status == landing.Pending {
					s.status = rapid.SampledFrom([]landing.Status{landing.Pending, landing.Landed, landing.Expired}).Draw(t, "outcome")
					wallets[0].Record(s.Authorization, landing.Outcome{Status: s.status})
				}
			}

			amounts := rapid.SliceOfN(rapid.Int64Range(1, limit), 1, 6).Draw(t, "amounts")
			spends, errs := make([]buyer.Spend, len(amounts)), make([]error, len(amounts))
			var racing sync.WaitGroup
			for i, amount := range amounts {
				spends[i] = spendOf(amount)
				racing.Go(func() { errs[i] = wallets[i%len(wallets)].reserve(spends[i]) })
			}
			racing.Wait()
			for i, err := range errs {
				if err == nil {
					all = append(all, &signed{Spend: spends[i], at: now})
				}
			}

			var spent int64
			for _, s := range all {
				if s.status != landing.Expired && now.Sub(s.at) < window {
					spent += s.Amount.Int64()
				}
			}
			if spent > limit {
				t.Fatalf("%d was signed in one day", spent)
			}
			for i, err := range errs {
				if err != nil && spent+amounts[i] <= limit {
					t.Fatalf("%d was refused with %d spent: %v", amounts[i], spent, err)
				}
			}
		}
	})
}
