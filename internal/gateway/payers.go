package gateway

import (
	"context"
	"math/big"
	"sync"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/stellar"
)

// balanceLifetime is how long one reading of a payer's balance is used.
const balanceLifetime = time.Second

// payers keeps each payer's unpaid jobs in this process within its balance.
// The facilitator verifies each payment by itself, so the same cent would pass for any number of jobs.
type payers struct {
	readBalance func(context.Context, stellar.Address) (*big.Int, error)

	mu     sync.Mutex
	active map[stellar.Address]*payer
}

// A payer is remembered while it has a reservation open.
type payer struct {
	// Guarded by payers.mu.
	open      int
	committed big.Int // the prices of its jobs, paid and unpaid
	paid      big.Int

	reserving sync.Mutex // guards the rest, and is held while the balance is read
	limit     big.Int    // the most that committed may be
	readAt    time.Time
}

// A reservation is one job's share of its payer's balance.
type reservation struct {
	payers  *payers
	address stellar.Address
	payer   *payer // nil once released
	amount  big.Int
}

// open must be called before the payment is verified. The payer's other jobs are then still
// counted by reserve, even if they are paid after the verification read the balance.
func (p *payers) open(address stellar.Address) *reservation {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.active[address] == nil {
		p.active[address] = new(payer)
	}
	p.active[address].open++
	return &reservation{payers: p, address: address, payer: p.active[address]}
}

// reserve sets aside the price of a payment that has been verified.
func (r *reservation) reserve(ctx context.Context, price *big.Int) error {
	p, mu := r.payer, &r.payers.mu
	p.reserving.Lock()
	defer p.reserving.Unlock()
	// The totals are read before the balance, so that a job which is paid in between is counted twice and not missed.
	mu.Lock()
	total, paid := new(big.Int).Add(&p.committed, price), new(big.Int).Set(&p.paid)
	mu.Unlock()

	// The verification has shown that the payer can pay for one job.
	if total.Cmp(price) > 0 {
		if time.Since(p.readAt) >= balanceLifetime {
			balance, err := r.payers.readBalance(ctx, r.address)
			if err != nil {
				return err
			}
			p.limit.Add(balance, paid)
			p.readAt = time.Now()
		}
		if total.Cmp(&p.limit) > 0 {
			return problem(jobapi.CodeRateLimited, "The payer's jobs in progress leave too little USDC for this one. Nothing was charged.").
				retryAfter(balanceLifetime)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	p.committed.Add(&p.committed, r.amount.Set(price))
	return nil
}

// release ends a reservation. It does nothing to one that is nil or has ended.
func (r *reservation) release(paid bool) {
	if r == nil || r.payer == nil {
		return
	}
	r.payers.mu.Lock()
	defer r.payers.mu.Unlock()
	p := r.payer
	if r.payer = nil; paid {
		p.paid.Add(&p.paid, &r.amount)
	} else {
		p.committed.Sub(&p.committed, &r.amount)
	}
	if p.open--; p.open == 0 {
		delete(r.payers.active, r.address)
	}
}
