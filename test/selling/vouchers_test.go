package selling

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"golang.org/x/text/encoding/unicode"

	batchcontract "github.com/souk402/souk/facilitator/batch/contract"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/test/harness"
)

func sellerRedeemsAlone(t *testing.T, s *shop) {
	owner := s.NewAccount(0)
	s.config.PayTo = owner.Address()
	url, b := s.sellThroughChannels().URL, s.channelBuyer()
	id := s.openChannel(b, get(url), "0.1")
	s.payByVoucher(b, url)

	online := harness.Env{"SOUK_URL": s.url, "SOUK_OWNER_SECRET": owner.Seed(), "TESTNET_RPC_URL": s.URL}
	if others := harness.Run(online.With(harness.Env{"SOUK_OWNER_SECRET": s.payer.Seed()}), "vouchers", "export"); strings.Contains(others, id.String()) {
		t.Errorf("another account was given %s", others)
	}
	// PowerShell saves a command's output as UTF-16.
	file, encoder := filepath.Join(t.TempDir(), "vouchers.json"), unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	harness.Check(os.WriteFile(file, harness.Must(encoder.Bytes([]byte(harness.Run(online, "vouchers", "export")))), 0o600))

	alone := online.With(harness.Env{"SOUK_URL": "http://127.0.0.1:1"})
	for says, flags := range map[string][]string{
		"raise --max-fee":         {file, "--max-fee=0.0001"},
		"pays " + owner.Address(): {file, "--account=" + keypair.MustRandom().Address()},
		"does not hold vouchers":  {os.DevNull},
	} {
		if output, err := harness.Souk(alone, append([]string{"vouchers", "redeem"}, flags...)...).CombinedOutput(); err == nil || !strings.Contains(string(output), says) {
			t.Errorf("got %v, want %q:\n%s", err, says, output)
		}
	}
	for _, says := range []string{"Redeemed 0.02 USDC in transaction ", "There is nothing to redeem."} {
		if output := harness.Run(alone, "vouchers", "redeem", file); !strings.HasPrefix(output, says) {
			t.Errorf("got %q, want %q", output, says)
		}
	}
	s.wantTotals(2*price, 2)

	s.payByVoucher(b, url)
	if output := harness.Run(online, "vouchers", "redeem", "--json"); !strings.Contains(output, `"amount": "100000"`) {
		t.Errorf("got %s", output)
	}
	s.payByVoucher(b, url)
	s.closeAndWant(b, id, buyer.Closing{}, 4*price, 4)
}

func TestVouchersHaveTheirOwnLimitAndAreWatchedWithoutTheSchemeOrTheKey(t *testing.T) {
	t.Parallel()
	network := sandboxtest.Start(t)
	sponsor := network.NewAccount(0)
	network.Install(sponsor.Address(), batchcontract.Wasm)
	env := harness.Env{
		"DATABASE_URL": pgtest.URL(t), "TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": sponsor.Seed(), "TESTNET_CHANNEL_COUNT": "2",
		"TESTNET_SCHEMES": "exact,batch-settlement", "RATE_LIMIT_PER_MINUTE": "20", "VOUCHER_RATE_LIMIT_PER_MINUTE": "60", "METRICS_PORT": harness.FreePort(),
	}
	service := harness.Must(harness.Serve(env))
	defer service.Stop()
	s := (&world{network, service.URL}).newShop(t)
	url, b := s.sellThroughChannels().URL, s.channelBuyer()
	s.openChannel(b, get(url), "0.5")
	for range 20 {
		s.payByVoucher(b, url)
	}

	// untilLimited returns how many requests with a payload of this type are let through.
	untilLimited := func(payloadType string) (served int) {
		terms := `{"scheme":"batch-settlement","network":"stellar:testnet"}`
		body := `{"x402Version":2,"paymentRequirements":` + terms + `,"paymentPayload":{"x402Version":2,"accepted":` + terms + `,"payload":{"type":"` + payloadType + `"}}}`
		for ; served < 200; served++ {
			if head, _ := harness.Send(http.MethodPost, service.URL+"/verify", body); head.StatusCode == http.StatusTooManyRequests {
				break
			}
		}
		return served
	}
	if vouchers, deposits := untilLimited("voucher"), untilLimited("deposit"); vouchers < 20 || vouchers > 60 || deposits < 10 || deposits > 25 {
		t.Errorf("%d more vouchers were served, and then %d deposits", vouchers, deposits)
	}

	service.Stop()
	if report, _ := harness.Souk(env, "doctor").CombinedOutput(); !strings.Contains(string(report), "at risk: none") {
		t.Errorf("the doctor said:\n%s", report)
	}
	owing := regexp.MustCompile(`souk_payment_channels_owing\{.*\} 1`)
	for _, change := range []harness.Env{{"TESTNET_SCHEMES": "exact"}, {"TESTNET_SETTLING_SECRET": network.NewAccount(0).Seed()}} {
		changed := harness.Must(harness.Serve(env.With(change)))
		t.Cleanup(changed.Stop)
		waitfor.True(t, "the alert's metric", func() bool {
			metrics := string(harness.Get("http://127.0.0.1:" + env["METRICS_PORT"] + "/metrics"))
			return strings.Contains(metrics, `souk_payment_channels_at_risk{cause="abandoned",network="stellar:testnet"} 1`) && owing.MatchString(metrics)
		})
		if report, err := harness.Souk(env.With(change), "doctor").CombinedOutput(); err == nil || !strings.Contains(string(report), "at risk: 1 abandoned") {
			t.Errorf("got %v:\n%s", err, report)
		}
		changed.Stop()
	}
}
