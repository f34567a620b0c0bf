package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/sdk/stellarrpc"
)

// maxLedgerAge is where an RPC itself stops calling its node healthy.
const maxLedgerAge = 30 * time.Second

// RPC examines the network's RPC, which the named setting gives, and reports whether it can be used.
func (f *Findings) RPC(ctx context.Context, network, setting string, rpc *stellarrpc.Client) bool {
	health, err := rpc.Health(ctx)
	if err = errors.Join(err, rpc.CheckNetwork(ctx)); err != nil {
		f.Add(network+" rpc", err.Error(), "Check "+setting+", or add a second URL to it.")
		return false
	}
	f.Add(network+" rpc", fmt.Sprintf("at ledger %d", health.LatestLedger), "")
	// Older RPCs do not give the close time.
	if health.LatestLedgerCloseTime != 0 {
		age := time.Since(time.Unix(health.LatestLedgerCloseTime, 0))
		f.Add(network+" clock", fmt.Sprintf("that ledger closed %s ago", age.Round(time.Second)),
			adviseIf(age > maxLedgerAge || age < -maxClockSkew, "Synchronize this machine with NTP; if it is, "+setting+" lags."))
	}
	return true
}
