package sponsor

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// ChannelBalance is the least that an account may hold. A channel account pays no fees.
	ChannelBalance = 2 * baseReserve
	// A transaction holds 100 operations, and 20 signatures with the sponsor's.
	createdPerTransaction = 100
	mergedPerTransaction  = 19
	// maintenanceLedgers is how many ledgers Grow and Close wait without progress before they give up.
	maintenanceLedgers = 80
)

// create sends one transaction that opens as many of these channel accounts as fit.
func (s *Sponsor) create(ctx context.Context, ledger uint32, numbers []int) (sent bool, err error) {
	account, channels, err := s.readAccounts(ctx, ledger, numbers[:min(len(numbers), createdPerTransaction)], false)
	if err != nil || len(channels) == 0 {
		return false, err
	}
	affordable := (fundsOf(account).spendable - s.Reserve) / (ChannelBalance + s.Fees.Cap)
	if affordable < 1 {
		return false, fmt.Errorf("the sponsor %s needs %s XLM more for its channels, above its reserve",
			s.Address(), stellar.FormatXLM(int64(len(numbers))*ChannelBalance))
	}
	var operations []xdr.Operation
	for _, channel := range channels[:min(int64(len(channels)), affordable)] {
		operations = append(operations, openAccount(channel.address))
	}
	slog.InfoContext(ctx, "creating channels", "network", s.network.ID, "count", len(operations))
	return s.sendOwn(ctx, s.ownTransaction(ledger, account, operations), s.reserveOwn)
}

func openAccount(account stellar.Address) xdr.Operation {
	return xdr.Operation{Body: xdr.OperationBody{
		Type:            xdr.OperationTypeCreateAccount,
		CreateAccountOp: &xdr.CreateAccountOp{Destination: account.AccountID(), StartingBalance: ChannelBalance},
	}}
}

// merge sends one transaction that returns the balances of as many of these channel accounts as fit.
func (s *Sponsor) merge(ctx context.Context, ledger uint32, numbers []int) error {
	account, channels, err := s.readAccounts(ctx, ledger, numbers[:min(len(numbers), mergedPerTransaction)], true)
	if err != nil || len(channels) == 0 {
		return err
	}
	var operations []xdr.Operation
	for _, channel := range channels {
		operations = append(operations, xdr.Operation{
			SourceAccount: new(channel.muxed()),
			Body:          xdr.OperationBody{Type: xdr.OperationTypeAccountMerge, Destination: new(s.account.muxed())},
		})
	}
	_, err = s.sendOwn(ctx, s.ownTransaction(ledger, account, operations), s.reserveOwn, channels...)
	return err
}

// readAccounts returns the sponsor's account, and those channel accounts whose existence is as
// asked, from one ledger. Replicas then need no lock: if another acts first, it
// takes the sequence number, and our transaction is refused for free.
func (s *Sponsor) readAccounts(ctx context.Context, ledger uint32, numbers []int, existing bool) (*stellarrpc.Entry, []signer, error) {
	if len(numbers) == 0 {
		return nil, nil, nil
	}
	all := s.derive(slices.Max(numbers) + 1).channels
	keys := []xdr.LedgerKey{stellarrpc.AccountKey(s.account.address)}
	for _, number := range numbers {
		keys = append(keys, stellarrpc.AccountKey(all[number].address))
	}
	entries, _, err := s.rpc.AtLeast(ledger).Entries(ctx, keys...)
	if err != nil {
		return nil, nil, err
	}
	if entries[0] == nil {
		return nil, nil, s.errUnfunded()
	}
	var channels []signer
	for i, number := range numbers {
		if (entries[1+i] != nil) == existing {
			channels = append(channels, all[number])
		}
	}
	return entries[0], channels, nil
}

func (s *Sponsor) errUnfunded() error {
	return fmt.Errorf("the sponsor %s does not exist on %s: fund it first", s.Address(), s.network)
}

// ownTransaction returns the sponsor's next transaction, without its fee.
func (s *Sponsor) ownTransaction(ledger uint32, account *stellarrpc.Entry, operations []xdr.Operation) xdr.Transaction {
	return xdr.Transaction{
		SourceAccount: s.account.muxed(), SeqNum: account.Data.Account.SeqNum + 1, Operations: operations, Cond: validThrough(ledger + maintenanceLedgers),
	}
}

// sendOwn sends a transaction of the sponsor's own once its fee is reserved, and reports whether it may land.
func (s *Sponsor) sendOwn(ctx context.Context, tx xdr.Transaction, reserve func(ctx context.Context, fee int64) error, cosigners ...signer) (bool, error) {
	stats, err := s.rpc.FeeStats(ctx)
	if err != nil {
		return false, err
	}
	fee := s.Fees.opening(stats.InclusionFee) * int64(len(tx.Operations))
	if resources := tx.Ext.SorobanData; resources != nil {
		fee = s.Fees.opening(stats.SorobanInclusionFee) + int64(resources.ResourceFee)
	}
	tx.Fee = xdr.Uint32(fee)
	signed, _, err := s.signBy(tx, append(cosigners, s.account)...)
	if err != nil {
		return false, err
	}
	envelope, err := xdr.MarshalBase64(xdr.TransactionEnvelope{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: signed})
	if err != nil {
		return false, fmt.Errorf("encode a transaction: %w", err)
	}

	if err := reserve(ctx, fee); err != nil {
		return false, err
	}
	answer, err := s.rpc.Send(ctx, envelope)
	if err == nil && answer.Status != stellarrpc.SendPending {
		code := stellarrpc.ResultCode(answer.ErrorResultXDR)
		if answer.Status != stellarrpc.SendError || code == xdr.TransactionResultCodeTxBadSeq {
			return false, nil // An earlier transaction of the sponsor's is still on its way.
		}
		return false, fmt.Errorf("the network refused the sponsor's transaction with %s", stellarrpc.ResultName(code))
	}
	return true, err
}

// reserveOwn reserves the fee of one of the sponsor's own transactions against the hourly budget.
func (s *Sponsor) reserveOwn(ctx context.Context, fee int64) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var batch pgx.Batch
		s.Lock(&batch)
		spent := s.ReadSpending(&batch)
		batch.Queue(addSpending, s.network.ID, "channels", false, fee)
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		if s.Budget.Hourly > 0 && spent.all.total()+fee > s.Budget.Hourly {
			return fmt.Errorf("cannot open or close channel accounts: %w", ErrBudget)
		}
		return nil
	})
}

// Grow opens the first count channel accounts and waits until they exist. Running
// replicas start to use them at once.
func (s *Sponsor) Grow(ctx context.Context, count int) error {
	if err := s.register(ctx, count, true); err != nil {
		return err
	}
	return s.eachLedger(ctx, func(ledger uint32) (int, error) {
		channels, err := s.sync(ctx, ledger, `wanted AND sequence IS NULL`, false)
		if err == nil {
			_, err = s.create(ctx, ledger, channels.missing)
		}
		return len(channels.missing), err
	})
}

// Close merges all but the first keep channel accounts into the sponsor, each once its
// payment has ended. It also finds channel accounts that this database never knew.
func (s *Sponsor) Close(ctx context.Context, keep int) error {
	_, err := s.pool.Exec(ctx, `
		INSERT INTO channels (network, sponsor, address, number, wanted)
		SELECT $1, $2, address, $4 + place - 1, false FROM unnest($3::text[]) WITH ORDINALITY AS listed (address, place)
		ON CONFLICT (address, network) DO UPDATE SET wanted = false`,
		s.network.ID, s.Address(), s.derive(MaxChannels).addresses[1+keep:], keep)
	if err != nil {
		return fmt.Errorf("retire channels: %w", err)
	}
	condition := `NOT wanted`
	err = s.eachLedger(ctx, func(ledger uint32) (int, error) {
		var leased int
		err := s.pool.QueryRow(ctx, `SELECT count(transaction_id) FROM channels WHERE network = $1 AND sponsor = $2 AND NOT wanted`,
			s.network.ID, s.Address()).Scan(&leased)
		if err != nil {
			return 0, fmt.Errorf("count leases: %w", err)
		}
		channels, err := s.sync(ctx, ledger, condition, true)
		if err == nil {
			condition = `NOT wanted AND sequence IS NOT NULL`
			err = s.merge(ctx, ledger, channels.existing)
		}
		return leased + len(channels.existing), err
	})
	if err != nil {
		return err
	}
	// Only the configured channel accounts need a row to keep them closed.
	_, err = s.pool.Exec(ctx, `
		DELETE FROM channels WHERE network = $1 AND sponsor = $2 AND NOT wanted AND sequence IS NULL AND number >= $3`,
		s.network.ID, s.Address(), s.Channels)
	return err
}

// eachLedger calls step at each close until it has nothing left to do.
func (s *Sponsor) eachLedger(ctx context.Context, step func(ledger uint32) (left int, err error)) error {
	if _, err := s.rpc.Health(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	follower := ledgerwatch.NewFollower(s.rpc)
	go follower.Run(ctx)

	for before, idle := 0, 0; ; {
		ledger, next := follower.Next()
		if ledger != 0 {
			left, err := step(ledger)
			if err != nil || left == 0 {
				return err
			}
			if idle++; left != before {
				before, idle = left, 0
			}
			if idle > maintenanceLedgers {
				return fmt.Errorf("%d channels are unchanged after %d ledgers; a payment in flight needs a running facilitator to end it", left, maintenanceLedgers)
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-next:
		}
	}
}
