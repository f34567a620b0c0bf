package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
)

// maxLedgerAge is the age at which stellar-rpc itself reports that it is unhealthy.
const maxLedgerAge = 30 * time.Second

// examineRPC reports whether the network's RPC can be used.
func (e *examination) examineRPC(ctx context.Context, chain app.Chain) bool {
	network, rpc, variable := chain.Name(), chain.RPC, setting.Name(chain.Name(), "RPC_URL")
	health, err := rpc.Health(ctx)
	if err = errors.Join(err, rpc.CheckNetwork(ctx)); err != nil {
		e.Add(network+" rpc", err.Error(), "Check "+variable+", or add a second URL to it.")
		return false
	}
	e.Add(network+" rpc", fmt.Sprintf("at ledger %d", health.LatestLedger), "")
	// Older RPCs do not give the close time.
	if health.LatestLedgerCloseTime != 0 {
		age := time.Since(time.Unix(health.LatestLedgerCloseTime, 0))
		e.Add(network+" clock", fmt.Sprintf("that ledger closed %s ago", age.Round(time.Second)),
			adviseIf(age > maxLedgerAge || age < -maxClockSkew, "Synchronize this machine with NTP; if it is, "+variable+" lags."))
	}
	return true
}

func (e *examination) examineSponsor(ctx context.Context, chain app.Chain) error {
	config, err := app.NetworkConfig(e.settings.Payments, e.settings.Storage, chain)
	if err != nil {
		return err
	}
	account := sponsor.New(config.Network, e.pool, config.RPC, config.Sponsor)
	report, err := account.Report(ctx)
	if err != nil {
		return fmt.Errorf("examine the sponsor: %w", err)
	}
	for _, found := range account.Findings(report) {
		e.Add(chain.Name()+" "+found.Name, found.Detail, found.Advice)
	}
	return nil
}
