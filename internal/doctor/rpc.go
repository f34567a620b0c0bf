package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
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
	var settlers []stellar.Address
	if config.IsDeferred(x402.SchemeBatch) {
		settlers = account.Settlers()
	}
	return e.examineVouchers(ctx, chain, settlers)
}

func (e *examination) examineVouchers(ctx context.Context, chain app.Chain, settlers []stellar.Address) error {
	debts, err := batch.ReadDebts(ctx, e.pool, chain.Network, settlers)
	if err != nil || len(debts.BySettler) == 0 {
		return err
	}
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(debts.AtRisk)) {
		causes = append(causes, fmt.Sprintf("%d %s", debts.AtRisk[cause], cause))
	}
	e.Add(chain.Name()+" vouchers", "payment channels at risk: "+cmp.Or(strings.Join(causes, ", "), "none"), adviseIf(causes != nil,
		"Sellers could lose unredeemed charges. docs/vouchers.md says what to do for each cause, and sellers can run `souk vouchers redeem`."))
	return nil
}
