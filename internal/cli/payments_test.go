package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/sdk/stellar"
)

// paymentConfig reads a network's settings, with safe pubnet ones unless env says otherwise. It calls no RPC.
func paymentConfig(t *testing.T, network stellar.Network, dataDir string, env map[string]string) (facilitator.NetworkConfig, error) {
	for _, settings := range []map[string]string{{
		"DATA_DIR": dataDir, "TESTNET_RPC_URL": "http://127.0.0.1:1", "PUBNET_RPC_URL": "https://127.0.0.1:1", "TESTNET_SPONSOR_SECRET": "",
		"PUBNET_SPONSOR_SECRET": keypair.Root("pubnet").Seed(), "PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR": "1", "PUBNET_REQUIRE_API_KEY": "false",
	}, env} {
		for name, value := range settings {
			t.Setenv(name, value)
		}
	}
	var settings Serve
	if _, err := parse(&settings, nil); err != nil {
		return facilitator.NetworkConfig{}, err
	}
	c, err := settings.Chain(network)
	if err != nil {
		return facilitator.NetworkConfig{}, err
	}
	return app.NetworkConfig(settings.Payments, settings.Storage, c)
}

// A setting that facilitator.SettingDefaults leaves out would be zero.
func TestUnsetPaymentSettingsKeepTheFacilitatorsDefaults(t *testing.T) {
	for network, budget := range map[stellar.Network]int64{stellar.Testnet: 0, stellar.Pubnet: sponsor.XLM} {
		got, err := paymentConfig(t, network, t.TempDir(), nil)
		want := facilitator.Defaults(network, exact.Scheme{})
		if network == stellar.Testnet {
			want = facilitator.Defaults(network, app.Schemes...)
		}
		want.RPC, want.Sponsor.Key, want.Sponsor.Budget.Hourly = got.RPC, got.Sponsor.Key, budget
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v\n got %+v\nwant %+v", network, err, got, want)
		}
	}
}

func TestPubnetRefusesUnsafeSettings(t *testing.T) {
	seed := keypair.Root("pubnet").Seed()
	for _, tt := range []struct{ name, value string }{
		{"PUBNET_RPC_URL", ""}, {"PUBNET_RPC_URL", "https://127.0.0.1:1, http://192.0.2.1:1"}, {"SETTLE_TIMEOUT_SECONDS", "90"},
		{"PUBNET_SPONSOR_SECRET", ""}, {"PUBNET_SPONSOR_SECRET", seed[:55]}, {"TESTNET_SPONSOR_SECRET", seed},
		{"PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR", ""}, {"PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR", "0"},
		{"PUBNET_REQUIRE_API_KEY", ""}, {"PUBNET_REQUIRE_API_KEY", "maybe"}, {"PUBNET_CHANNEL_COUNT", "-1"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, err := paymentConfig(t, stellar.Pubnet, t.TempDir(), map[string]string{tt.name: tt.value})
			if err == nil || !strings.Contains(err.Error(), tt.name) || strings.Contains(err.Error(), seed[:55]) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTestnetSponsorKeyIsKeptPrivately(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	first, firstErr := paymentConfig(t, stellar.Testnet, dir, nil)
	second, secondErr := paymentConfig(t, stellar.Testnet, dir, nil)
	info, statErr := os.Stat(filepath.Join(dir, "testnet-sponsor.key"))
	if firstErr != nil || secondErr != nil || statErr != nil {
		t.Fatal(firstErr, secondErr, statErr)
	}
	if first.Sponsor.Key.Address() != second.Sponsor.Key.Address() || info.Mode().Perm() != 0o600 {
		t.Errorf("got %s and then %s, in a file with mode %v", first.Sponsor.Key.Address(), second.Sponsor.Key.Address(), info.Mode())
	}
}

func TestPubnetServesAContractOnlyIfAskedAndWithASettlingKey(t *testing.T) {
	if got, err := paymentConfig(t, stellar.Pubnet, t.TempDir(), nil); err != nil || len(got.Schemes) != 1 || got.Sponsor.Contracts != nil {
		t.Errorf("by default: got %v, %v", got.Schemes, err)
	}
	first, second := keypair.Root("first").Seed(), keypair.Root("second").Seed()
	for _, tt := range []struct{ schemes, secret, refused string }{
		{"exact,upto", first + "," + second, ""},
		{"exact,batch-settlement", first + "," + second, ""},
		{"exact,batch-settlement", "", "PUBNET_SETTLING_SECRET"},
		{"exact,upto", "", "PUBNET_SETTLING_SECRET"},
		{"exact,upto", first + "," + keypair.Root("pubnet").Seed(), "PUBNET_SETTLING_SECRET"},
		{"exact,upto", first[:55], "PUBNET_SETTLING_SECRET"},
		{"exact,up-to", first, "PUBNET_SCHEMES"},
	} {
		got, err := paymentConfig(t, stellar.Pubnet, t.TempDir(), map[string]string{"PUBNET_SCHEMES": tt.schemes, "PUBNET_SETTLING_SECRET": tt.secret})
		if tt.refused == "" && (err != nil || len(got.Sponsor.Contracts) != 1 || len(got.Sponsor.SettlingKeys) != 2) ||
			tt.refused != "" && (err == nil || !strings.Contains(err.Error(), tt.refused) || strings.Contains(err.Error(), first[:55])) {
			t.Errorf("%s, to be refused for %q: got %v", tt.schemes, tt.refused, err)
		}
	}
}
