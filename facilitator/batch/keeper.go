package batch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// These are the subjects whose shares of channel accounts and fees redemptions use. Their sellers divide them. Anyone
	// can cause ordinary redemptions for nothing by paying itself, so those that race a withdrawal have a share apart.
	redeemer       = "redemptions"
	urgentRedeemer = "urgent-redemptions"

	concurrentRedemptions = 64
	// idleReadsPerRound keeps a backlog of idle channels from delaying the next look at those that owe.
	idleReadsPerRound = 2000
	roundTimeout      = time.Minute
)

// noteUnredeemed has a seller's charges redeemed without waiting for the next tick, if they are worth it.
func (d *Desk) noteUnredeemed(sum channel.Amount, limits limits) {
	if !limits.redeemAt.Exceeds(sum) {
		retry.Wake(d.due)
	}
}

// keep watches and redeems the channels. Every replica does so, and a channel's payout keeps them from doing it twice.
func (d *Desk) keep(ctx context.Context) {
	var redeeming errgroup.Group
	redeeming.SetLimit(concurrentRedemptions)
	defer redeeming.Wait() //nolint:errcheck // Each reports its own error.
	pause := min(d.policy.tick, time.Second)
	for retry.Sleep(ctx, pause) == nil {
		d.engine.Report(ctx, "payment_channels", d.round(ctx, &redeeming))
		select {
		case <-ctx.Done():
		case <-d.due:
		case <-time.After(d.policy.tick - pause):
		}
	}
}

func (d *Desk) round(parent context.Context, redeeming *errgroup.Group) error {
	ctx, cancel := context.WithTimeout(parent, roundTimeout)
	defer cancel()
	state, err := d.engine.Witness().State(ctx)
	if err != nil {
		return err
	}
	m := moment{d.now(), state.LostAt}
	owing, err := listAccounts(ctx, d.pool, d.network.ID, isOwing)
	if err != nil {
		return err
	}
	countDebts(d.settlers, owing, m.now).publish(d.network)

	readErr := d.refresh(ctx, slices.DeleteFunc(slices.Clone(owing), func(a *account) bool { return !d.policy.needsReading(a, m) }))
	for _, due := range d.policy.plan(owing, m.now) {
		redeeming.TryGo(func() error {
			d.engine.Report(parent, "redemption", d.redeem(parent, due))
			return nil
		})
	}

	idleSince := m.now.Add(-d.policy.idleReadEvery())
	idle, err := listAccounts(ctx, d.pool, d.network.ID, `balance > total_claimed AND read_at < greatest($2::timestamptz, $3) ORDER BY read_at LIMIT $4`,
		idleSince, m.lostAt, idleReadsPerRound)
	return errors.Join(readErr, err, d.refresh(ctx, idle))
}

// refresh reads channels from the chain, and updates both their rows and these copies.
func (d *Desk) refresh(ctx context.Context, accounts []*account) error {
	for some := range slices.Chunk(accounts, stellarrpc.MaxKeys) {
		if err := d.update(ctx, 0, some, nil); err != nil {
			return err
		}
	}
	return nil
}

// update is refresh for one call's worth of channels. It applies the rule, if there is one, to each of them in the same commit.
func (d *Desk) update(ctx context.Context, atLeast uint32, accounts []*account, rule func(e *entry, ledger uint32)) error {
	ctx, cancel := context.WithTimeout(rpcqueue.WithPriority(ctx, rpcqueue.Finishing, fair.Share{}), roundTimeout)
	defer cancel()
	readings, err := d.read(ctx, atLeast, accounts...)
	if err != nil {
		return err
	}
	changes := make([]*change, len(accounts))
	for i, a := range accounts {
		changes[i] = &change{channel: a.Channel, reading: &readings[i], rule: func(e *entry) error {
			if rule != nil {
				rule(e, readings[i].ledger)
			}
			*a = *e.account
			return nil
		}}
	}
	return d.writer.submit(ctx, changes...)
}

func (r redemption) caller() access.Caller {
	caller := access.Caller{Subject: redeemer, Account: r[0].Receiver.String(), IsPayer: true}
	if slices.ContainsFunc(r, func(a *account) bool { return a.WithdrawRequestedAt != 0 }) {
		caller.Subject = urgentRedeemer
	}
	return caller
}

// redeem pays a seller from some channels in one transaction. If it fails, or this replica dies,
// the payout expires and a later round plans the channels again.
func (d *Desk) redeem(ctx context.Context, channels redemption) error {
	var out payout
	var claims []channel.Claim
	var amount channel.Amount
	seed := []byte(rand.Text())
	err := d.update(ctx, 0, channels, func(e *entry, ledger uint32) {
		if e.payout != nil || e.owed().IsZero() {
			return
		}
		if claims == nil {
			out = d.newPayout(seed, ledger)
		}
		e.startPayout(out)
		claims, amount = append(claims, e.claim()), amount.Add(e.owed())
	})
	if err != nil || claims == nil {
		return err
	}

	first := channels[0].Channel
	p, err := d.signPayout(first, channel.Redeem(first.Contract, first.ReceiverAuthorizer, claims, amount), out, first.Receiver, amount)
	var ledger uint32
	if err == nil {
		_, ledger, err = d.engine.Land(ctx, p, channels.caller())
	}
	if err != nil {
		redemptionsTotal.WithLabelValues(d.network.ID, "failure").Inc()
		return fmt.Errorf("redeem %d payment channels of %s: %w", len(claims), first.Receiver, err)
	}
	redemptionsTotal.WithLabelValues(d.network.ID, "success").Inc()
	return d.update(ctx, ledger, channels, nil)
}
