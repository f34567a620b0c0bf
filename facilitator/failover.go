package facilitator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/x402"
)

// A database that has lost commits, in a failover or a restore, may have forgotten that a success was
// collected. Its rows then cannot say which successes are safe to give, but the chain can: a transfer
// that landed after the loss was noticed cannot have been answered before it. All others are withheld.

const (
	// A payment can be claimed after its transfer has landed: a lagging node still passes it, or it waited in
	// the queue. maxClaimDelay bounds that delay, so a payment claimed this long after a loss landed after it too.
	maxClaimDelay = time.Hour
	// closeTimeSlack is how far a ledger's close time may lie before a claim that it includes.
	closeTimeSlack = 2 * time.Second
)

var (
	errWithheld = scheme.Refuse(x402.CodeAlreadySettled,
		"This payment has settled. The facilitator's database has since lost data, so its one success may have been given already.")
	errLossUndecided = errors.New("the database has failed over, and it is not yet known whether it lost commits")
)

// A knownCloseTime saves asking when a ledger closed: every later ledger closed later than this one.
type knownCloseTime struct {
	mu     sync.Mutex
	ledger uint32
	at     time.Time
}

// checkCollectable returns errWithheld if a payment's success may have been collected in
// commits that were lost, and errLossUndecided while that is still being found out.
func (c *collector) checkCollectable(ctx context.Context, state postgres.State, record *store.Payment, token []byte) error {
	if record.Collected && bytes.Equal(record.Collector, token) {
		return nil
	}
	switch atRisk, err := c.wasCollectableBefore(ctx, record, token, state.LostAt); {
	case err != nil:
		return err
	case atRisk:
		return errWithheld
	case !state.Undecided:
		return nil
	}
	atRisk, err := c.wasCollectableBefore(ctx, record, token, state.NoticedAt)
	if atRisk {
		return errLossUndecided
	}
	return err
}

// wasCollectableBefore reports whether a token other than this one could have collected a payment before a time, or its seller closed it.
func (c *collector) wasCollectableBefore(ctx context.Context, record *store.Payment, token []byte, before time.Time) (bool, error) {
	claimed := time.Unix(record.ID.Time().UnixTime())
	if claimed.After(before.Add(maxClaimDelay)) {
		return false, nil
	}
	known := &c.closeTime
	known.mu.Lock()
	landedLater := known.ledger <= record.Ledger && !known.at.Before(before)
	known.mu.Unlock()
	if landedLater {
		return false, nil
	}

	found, err := c.rpc.AtLeast(record.Ledger).Transaction(rpcqueue.WithPriority(ctx, rpcqueue.Finishing, fair.Share{}), record.TransactionHash)
	if err != nil {
		return false, err
	}
	reserved := bytes.Equal(record.Collector, token)
	if found.Status == protocol.TransactionStatusNotFound && record.Ledger < found.OldestLedger {
		return !reserved || claimed.Add(store.ReservedFor).Before(before), nil // It is older than the node's history.
	}
	// This includes a "not found" for a ledger that closed while the node was answering. The caller retries.
	if found.Ledger != record.Ledger {
		return false, fmt.Errorf("transaction %s is in ledger %d, and the node says %d", record.TransactionHash, record.Ledger, found.Ledger)
	}
	landed := time.Unix(found.LedgerCloseTime, 0)
	if landed.Before(before) {
		// If this idempotency key already held the claim when the transfer landed, nobody else could collect, and for a while nobody could close it.
		return !reserved || claimed.After(landed.Add(closeTimeSlack)) || landed.Add(store.ReservedFor-closeTimeSlack).Before(before), nil
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	known.ledger, known.at = record.Ledger, landed
	return false, nil
}

// withhold makes the refusal of a success final, and tells the operator.
func (c *collector) withhold(ctx context.Context, record *store.Payment, token []byte) result {
	first, err := c.store.Withhold(ctx, record.ID, token)
	if jobs.Failed(ctx, "settlement", err); first {
		slog.WarnContext(ctx, "withheld a success that lost commits may have handed out", "network", record.Network, "transaction", record.TransactionHash)
	}
	return result{refusal: errWithheld, transaction: record.TransactionHash, repeat: true}
}

// isWithheld is for Verify, which gives only advice. If it cannot tell, it reports false.
func (c *collector) isWithheld(ctx context.Context, record *store.Payment, secret []byte) bool {
	if secret == nil {
		secret = []byte("no key")
	}
	state, err := c.witness.State(ctx)
	return err == nil && errors.Is(c.checkCollectable(ctx, state, record, secret), errWithheld)
}

// waitOutFailoverSecond keeps a new payment from landing in the very second in which a failover
// is noticed. Ledgers are dated to the second, so it could not be told from an earlier payment.
func (c *collector) waitOutFailoverSecond(ctx context.Context) {
	state, _ := c.witness.State(ctx) // If the database is down, storing the claim will say so.
	if state.Undecided {
		state.LostAt = state.NoticedAt
	}
	time.Sleep(min(time.Until(state.LostAt), time.Second))
}

// reclaim stores again the claim of a payment that this call has sent, if the database
// has lost it. It reports whether it did so before the call's deadline, and goes on trying after it.
func (n *network) reclaim(ctx context.Context, call *settleCall, record *store.Payment) bool {
	restored := make(chan bool, 1)
	go func() {
		defer close(restored)
		ctx := context.WithoutCancel(ctx)
		jobs.Failed(ctx, "settlement", retry.Within(ctx, repairTimeout, func(ctx context.Context) error {
			wasLost, err := n.store.Reclaim(ctx, record, *call.sent)
			if err == nil {
				restored <- wasLost
			}
			return err
		}))
	}()
	waiting, cancel := context.WithDeadline(ctx, call.deadline)
	defer cancel()
	select {
	case <-waiting.Done():
		return false
	case wasLost := <-restored:
		return wasLost
	}
}

// resyncChannels reads the free channel accounts' sequence numbers from the chain after each restart,
// failover or loss of the database. A payment would otherwise be moved from one stale number to the next.
func (n *network) resyncChannels(ctx context.Context) {
	var seen postgres.State
	for ; ctx.Err() == nil; _ = retry.Sleep(ctx, time.Second) {
		state, err := n.collector.witness.State(ctx)
		if err == nil && seen.Run != "" && (state.Run != seen.Run || state.LostAt.After(seen.LostAt)) {
			err = n.sponsor.Resync(ctx, n.follower.Latest())
		}
		if n.log.report(ctx, "sponsor", err); err == nil {
			seen = state
		}
	}
}
