package landing

import (
	"context"
	"fmt"
	"strconv"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
)

const (
	// cachedLedgers spans a five-minute authorization, so that after an outage
	// all open payments share one reading of the chain.
	cachedLedgers = 96
	pageSize      = 200
)

// search reads whole ledgers for the transaction that spent a's nonce. It needs
// no event index, and nil is proof that none did while a was valid.
func (f *Finder) search(ctx context.Context, a Authorization, nonce Nonce) (*Transaction, error) {
	first, last := a.Since+1, min(nonce.Ledger, a.Expiration)
	if first <= nonce.spentIn && nonce.spentIn <= last {
		if tx, err := f.searchLedger(ctx, a, nonce.spentIn); tx != nil || err != nil {
			return tx, err
		}
	}
	for ledger := first; ledger <= last; ledger++ {
		if tx, err := f.searchLedger(ctx, a, ledger); tx != nil || err != nil {
			return tx, err
		}
	}
	return nil, nil
}

func (f *Finder) searchLedger(ctx context.Context, a Authorization, ledger uint32) (*Transaction, error) {
	result, err, _ := f.scanning.Do(strconv.FormatUint(uint64(ledger), 10), func() (any, error) {
		if spenders, ok := f.ledgers.Get(ledger); ok {
			return spenders, nil
		}
		spenders, err := f.spendersIn(ctx, ledger)
		if err == nil {
			f.ledgers.Add(ledger, spenders)
		}
		return spenders, err
	})
	if err != nil {
		return nil, fmt.Errorf("read ledger %d: %w", ledger, err)
	}
	spenders, _ := result.([]*Transaction)
	for _, tx := range spenders {
		if tx.Spends(a) {
			return tx, nil
		}
	}
	return nil, nil
}

// spendersIn returns those of a ledger's transactions that spent any nonce.
func (f *Finder) spendersIn(ctx context.Context, ledger uint32) ([]*Transaction, error) {
	var spenders []*Transaction
	for cursor := ""; ; {
		page, err := f.rpc.AtLeast(ledger).Transactions(ctx, ledger, cursor, pageSize)
		if err != nil {
			return nil, err
		}
		for _, info := range page.Transactions {
			if info.Ledger > ledger {
				return spenders, nil
			}
			if info.Status == protocol.TransactionStatusFailed {
				continue
			}
			tx, err := Decode(f.network, info.TransactionDetails)
			if err != nil {
				return nil, err
			}
			if len(tx.nonces) > 0 {
				spenders = append(spenders, tx)
			}
		}
		if len(page.Transactions) == 0 {
			return spenders, nil
		}
		if page.Cursor == "" || page.Cursor == cursor {
			return nil, fmt.Errorf("the node's cursor does not advance in ledger %d", ledger)
		}
		cursor = page.Cursor
	}
}
