package sponsor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
)

// ErrContractBudget means that a day's deploying and rent would cost more than is allowed.
var ErrContractBudget = errors.New("the daily budget for contracts is too small; raise CONTRACT_XLM_PER_DAY")

// A contractStep is one transaction of the sponsor's own.
type contractStep struct {
	what       string // completes "the transaction to …"
	operations []xdr.Operation
	footprint  *xdr.LedgerFootprint // what the simulation starts from; nil for a transaction that needs none
	locks      int64                // stroops that leave the sponsor besides the fee
}

func invokeStep(what string, op xdr.InvokeHostFunctionOp) *contractStep {
	return sorobanStep(what, xdr.OperationBody{Type: xdr.OperationTypeInvokeHostFunction, InvokeHostFunctionOp: &op}, xdr.LedgerFootprint{})
}

func sorobanStep(what string, body xdr.OperationBody, footprint xdr.LedgerFootprint) *contractStep {
	return &contractStep{what: what, operations: []xdr.Operation{{Body: body}}, footprint: &footprint}
}

func uploadStep(c Contract) *contractStep {
	return invokeStep("upload the code of "+c.Name,
		xdr.InvokeHostFunctionOp{HostFunction: xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeUploadContractWasm, Wasm: &c.Wasm}})
}

func createStep(c Contract, d stellar.Deployment) *contractStep {
	return invokeStep("create the contract of "+c.Name, d.Create())
}

func extendStep(c Contract, keys []xdr.LedgerKey, ledgers uint32) *contractStep {
	body := xdr.OperationBody{Type: xdr.OperationTypeExtendFootprintTtl, ExtendFootprintTtlOp: &xdr.ExtendFootprintTtlOp{ExtendTo: xdr.Uint32(ledgers)}}
	return sorobanStep("extend the life of "+c.Name, body, xdr.LedgerFootprint{ReadOnly: keys})
}

func restoreStep(c Contract, keys []xdr.LedgerKey) *contractStep {
	body := xdr.OperationBody{Type: xdr.OperationTypeRestoreFootprint, RestoreFootprintOp: new(xdr.RestoreFootprintOp)}
	return sorobanStep("restore "+c.Name, body, xdr.LedgerFootprint{ReadWrite: keys})
}

func openSettlersStep(accounts []stellar.Address) *contractStep {
	step := &contractStep{what: "open the settling accounts", locks: int64(len(accounts)) * ChannelBalance}
	for _, account := range accounts {
		step.operations = append(step.operations, openAccount(account))
	}
	return step
}

// takeStep prices a step, reserves all that it costs against the contracts' own budget, and sends it. It reports whether it may land.
func (s *Sponsor) takeStep(ctx context.Context, seen *survey, step *contractStep) (sent bool, err error) {
	tx := s.ownTransaction(seen.ledger, seen.account, step.operations)
	if step.footprint != nil {
		err = s.simulateOwn(ctx, &tx, *step.footprint, seen.ledger)
	}
	if err == nil {
		sent, err = s.sendOwn(ctx, tx, func(ctx context.Context, fee int64) error {
			if spare := fundsOf(seen.account).spendable - s.Reserve; fee+step.locks > spare {
				return fmt.Errorf("it needs %s XLM, and %w", stellar.FormatXLM(fee+step.locks), ErrFunds)
			}
			slog.InfoContext(ctx, "sending a transaction to "+step.what, "network", s.network.ID, "max_fee_xlm", stellar.FormatXLM(fee))
			return s.reserveContractFee(ctx, int64(tx.SeqNum), fee+step.locks)
		})
	}
	if err != nil {
		return sent, fmt.Errorf("%s: %w", step.what, err)
	}
	return sent, nil
}

// simulateOwn gives a transaction the footprint and resource fee that it needs.
func (s *Sponsor) simulateOwn(ctx context.Context, tx *xdr.Transaction, footprint xdr.LedgerFootprint, ledger uint32) error {
	tx.Ext = xdr.TransactionExt{V: 1, SorobanData: &xdr.SorobanTransactionData{Resources: xdr.SorobanResources{Footprint: footprint}}}
	response, err := s.rpc.AtLeast(ledger).Simulate(ctx, xdr.TransactionEnvelope{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: &xdr.TransactionV1Envelope{Tx: *tx}}, "")
	if err != nil {
		return err
	}
	if response.Error != "" {
		return fmt.Errorf("the simulation failed: %.200s", response.Error)
	}
	if *tx.Ext.SorobanData, err = scheme.Resources(&response); err == nil && tx.Ext.SorobanData.ResourceFee > math.MaxUint32/2 {
		return errors.New("its fee is more than a transaction can offer")
	}
	return err
}

// reserveContractFee counts, for each of the sponsor's sequence numbers, the most that any replica has offered with it.
func (s *Sponsor) reserveContractFee(ctx context.Context, sequence, fee int64) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var batch pgx.Batch
		s.Lock(&batch)
		batch.Queue(`DELETE FROM contract_fees WHERE network = $1 AND reserved_at < now() - interval '1 day'`, s.network.ID)
		batch.Queue(`
			INSERT INTO contract_fees AS f (network, sequence, stroops) VALUES ($1, $2, $3)
			ON CONFLICT (network, sequence) DO UPDATE SET stroops = greatest(f.stroops, $3), reserved_at = now()`, s.network.ID, sequence, fee)
		batch.Queue(`SELECT sum(stroops)::bigint FROM contract_fees WHERE network = $1`, s.network.ID).QueryRow(func(row pgx.Row) error {
			var total int64
			if err := row.Scan(&total); err != nil || total <= s.ContractBudget {
				return err
			}
			return fmt.Errorf("the past day's fees would come to %s XLM, and %w", stellar.FormatXLM(total), ErrContractBudget)
		})
		return tx.SendBatch(ctx, &batch).Close()
	})
}
