package treasury

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/prepaid/balances"
)

// BookTransfers enters the unbooked transfers of some transactions, and returns them. Money in is
// credited to its sender. Money out is debited from its recipient as far as that balance goes;
// the rest is the operator's loss. The operator's own transfers change no balance.
func (a Auditor) BookTransfers(ctx context.Context, own bool, transactions ...string) (booked []Transfer, err error) {
	err = a.withUnbooked(ctx, func(tx pgx.Tx, open []Transfer) (err error) {
		if booked, err = choose(open, transactions); err != nil {
			return fmt.Errorf("%w; nothing was booked", err)
		}
		return bookTransfers(ctx, tx, booked, own)
	})
	return booked, err
}

// withUnbooked calls work with the transfers that are not booked, and with the book locked so that they stay so.
func (a Auditor) withUnbooked(ctx context.Context, work func(pgx.Tx, []Transfer) error) error {
	health, err := a.RPC.Health(ctx)
	if err != nil {
		return err
	}
	seen, err := a.finishedTransfers(ctx, health)
	if err != nil {
		return err
	}
	return withBookLocked(ctx, a.Pool, func(tx pgx.Tx) error {
		open, err := unbooked(ctx, tx, seen)
		if err != nil {
			return err
		}
		return work(tx, open)
	})
}

func bookTransfers(ctx context.Context, tx pgx.Tx, transfers []Transfer, own bool) error {
	for _, transfer := range transfers {
		if err := bookTransfer(ctx, tx, transfer, own); err != nil {
			return err
		}
	}
	return nil
}

// choose returns those of the open transfers that some transactions made, in the chain's order.
// A payout must be booked with the account's earlier deposits. Otherwise
// there would be too little to debit, and the deposits would later be credited in full.
func choose(open []Transfer, transactions []string) (chosen []Transfer, _ error) {
	leftOut := map[string]string{} // by account: a transaction that paid in
	for _, t := range open {
		switch named := slices.Contains(transactions, t.Transaction); {
		case named && t.Amount < 0 && leftOut[t.Account] != "":
			return nil, fmt.Errorf("%s paid in before it was paid, so book transaction %s too", t.Account, leftOut[t.Account])
		case named:
			chosen = append(chosen, t)
		case t.Amount > 0:
			leftOut[t.Account] = t.Transaction
		}
	}
	for _, hash := range transactions {
		if !slices.ContainsFunc(chosen, func(t Transfer) bool { return t.Transaction == hash }) {
			return nil, fmt.Errorf("transaction %.64q has no unbooked transfer of the treasury", hash)
		}
	}
	return chosen, nil
}

func bookTransfer(ctx context.Context, tx pgx.Tx, t Transfer, own bool) error {
	var batch pgx.Batch
	switch {
	case own:
		queueRecord(&batch, t, asOwn)
	case t.Amount > 0:
		queueRecord(&batch, t, byOperator)
		queueDeposit(&batch, t)
	default:
		debit, err := recoverable(ctx, tx, t.Account, -t.Amount)
		if err != nil {
			return err
		}
		queueRecord(&batch, t, byOperator)
		if debit > 0 {
			balances.Post(&batch, balances.Entry{Kind: balances.Withdrawal, Reference: t.ID, Debit: t.Account, Credit: balances.Treasury, Amount: debit})
		}
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// recoverable returns how much of a payout an account's balance covers.
//
// It fails while the account has a pending withdrawal: that is known only by its amount, so it may
// be this very payout, and its refund may be the money that was paid out. It releases the account's
// holds if it needs them. Waiting for those would let one user, by always having a call in
// progress, keep everyone's withdrawals paused.
func recoverable(ctx context.Context, tx pgx.Tx, owner string, paid int64) (int64, error) {
	var pending bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM prepaid_withdrawals WHERE account = $1 AND status = 'pending')`, owner).Scan(&pending)
	if err != nil {
		return 0, err
	}
	if pending {
		return 0, fmt.Errorf("%s has a withdrawal in progress, which a running service ends within two minutes; nothing was booked", owner)
	}
	balance, err := balances.BalanceOf(ctx, tx, owner)
	if err == nil && balance.Available < paid && balance.Held > 0 {
		_, err = tx.Exec(ctx, `DELETE FROM prepaid_holds WHERE account = $1`, owner)
	}
	return min(balance.Available+balance.Held, paid), err
}
