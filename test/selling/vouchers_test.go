package selling

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"golang.org/x/text/encoding/unicode"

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
