package cli

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/souk402/souk/internal/prepaid/prepaiddemo"
)

func (d *devRun) prepaidFlags() []string {
	return []string{
		"--prepaid-enabled", "--prepaid-network=testnet", "--prepaid-asset=USDC", "--prepaid-public-url", d.URL,
		"--prepaid-treasury-secret", d.newAccount().Seed(), "--receipt-signing-secret", rand.Text() + rand.Text(),
	}
}

func (d *devRun) showPrepaid(ctx context.Context) error {
	agentURL, err := prepaiddemo.Show(ctx, &d.Market, d.db.Pool)
	if err != nil {
		return fmt.Errorf("prepaid sample: %w", err)
	}
	d.suggest("Hire an A2A agent from the prepaid balance", "pay", "--url", d.URL, "--a2a", "hello, souk", agentURL)
	return nil
}
