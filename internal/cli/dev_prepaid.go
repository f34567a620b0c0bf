package cli

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/prepaid/prepaiddemo"
	"github.com/souk402/souk/sdk/stellar"
)

func (d *devRun) enablePrepaid(s *prepaid.Settings) {
	s.PrepaidEnabled, s.PrepaidNetwork, s.PrepaidAsset, s.PrepaidPublicURL = true, stellar.Testnet, "USDC", d.URL
	s.PrepaidTreasurySecret, s.ReceiptSigningSecret = setting.Secret(d.newAccount().Seed()), setting.Secret(rand.Text()+rand.Text())
}

func (d *devRun) showPrepaid(ctx context.Context) error {
	agentURL, err := prepaiddemo.Show(ctx, &d.Market, string(d.storage.DatabaseURL))
	if err != nil {
		return fmt.Errorf("prepaid sample: %w", err)
	}
	d.suggest("Hire an A2A agent from the prepaid balance", "pay", "--url", d.URL, "--a2a", "hello, souk", agentURL)
	return nil
}
