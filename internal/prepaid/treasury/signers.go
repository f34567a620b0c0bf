package treasury

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// rotationFee is the most that each operation of a key rotation pays, in stroops. It is high so that surge pricing does not delay it.
	rotationFee     = 100_000
	rotationTimeout = time.Minute
)

// ErrNotSigner is wrapped when a key cannot authorize the treasury's transfers by itself.
var ErrNotSigner = errors.New("the key cannot sign alone for the treasury")

func (a Auditor) readAccount(ctx context.Context) (*xdr.AccountEntry, error) {
	entries, _, err := a.RPC.Entries(ctx, stellarrpc.AccountKey(a.Book.Treasury))
	if err != nil {
		return nil, err
	}
	if entries[0] == nil {
		return nil, fmt.Errorf("%w: the account %s does not exist on %s", ErrNotSigner, a.Book.Treasury, a.Book.Network)
	}
	return entries[0].Data.Account, nil
}

func signsAlone(account *xdr.AccountEntry, key *keypair.Full, threshold byte) bool {
	return account.SignerSummary()[key.Address()] >= int32(max(threshold, 1))
}

// CheckSigner asks the chain whether a key can pay withdrawals.
func (a Auditor) CheckSigner(ctx context.Context, key *keypair.Full) error {
	account, err := a.readAccount(ctx)
	if err == nil && !signsAlone(account, key, account.ThresholdMedium()) {
		return fmt.Errorf("%w: %s does not reach the medium threshold of %s", ErrNotSigner, key.Address(), a.Book.Treasury)
	}
	return err
}

// ReplaceSigner gives the old key's weight on the treasury to the new key, in one transaction that the
// treasury pays for. It sends nothing if that has been done. It returns the account's signers and their weights.
func (a Auditor) ReplaceSigner(ctx context.Context, oldKey, newKey *keypair.Full) (map[string]int32, error) {
	replaced := func(account *xdr.AccountEntry) bool {
		return account.SignerSummary()[oldKey.Address()] == 0 && signsAlone(account, newKey, account.ThresholdMedium())
	}
	account, err := a.readAccount(ctx)
	switch {
	case err != nil:
		return nil, err
	case replaced(account):
		return account.SignerSummary(), nil
	case !signsAlone(account, oldKey, max(account.ThresholdMedium(), account.ThresholdHigh())):
		return nil, fmt.Errorf("the old key %s cannot change the signers of %s; replace it with a key that can, and run this again",
			oldKey.Address(), a.Book.Treasury)
	}
	ledger, err := a.submitReplacement(ctx, account, oldKey, newKey)
	if err != nil {
		return nil, fmt.Errorf("change the signers: %w; the treasury needs 0.52 XLM above its reserve, and it is safe to run this again", err)
	}
	a.RPC = a.RPC.AtLeast(ledger)
	if account, err = a.readAccount(ctx); err != nil {
		return nil, fmt.Errorf("the key is replaced on chain, but the signers cannot be read, so run this again: %w", err)
	}
	if !replaced(account) {
		return nil, fmt.Errorf("the key was replaced in ledger %d, but another transaction has changed the signers of %s since", ledger, a.Book.Treasury)
	}
	return account.SignerSummary(), nil
}

func (a Auditor) submitReplacement(ctx context.Context, account *xdr.AccountEntry, oldKey, newKey *keypair.Full) (ledger uint32, _ error) {
	treasury := a.Book.Treasury.String()
	setWeight := func(key *keypair.Full, weight txnbuild.Threshold) txnbuild.Operation {
		if key.Address() == treasury {
			return &txnbuild.SetOptions{MasterWeight: &weight}
		}
		return &txnbuild.SetOptions{Signer: &txnbuild.Signer{Address: key.Address(), Weight: weight}}
	}
	tx, err := txnbuild.NewTransaction(txnbuild.TransactionParams{
		SourceAccount:        &txnbuild.SimpleAccount{AccountID: treasury, Sequence: int64(account.SeqNum)},
		IncrementSequenceNum: true,
		Operations:           []txnbuild.Operation{setWeight(newKey, txnbuild.Threshold(account.SignerSummary()[oldKey.Address()])), setWeight(oldKey, 0)},
		BaseFee:              rotationFee,
		Preconditions:        txnbuild.Preconditions{TimeBounds: txnbuild.NewTimeout(int64(rotationTimeout.Seconds()))},
	})
	if err != nil {
		return 0, err
	}
	if tx, err = tx.Sign(a.Book.Network.Passphrase, oldKey); err != nil {
		return 0, err
	}
	envelope, err := tx.Base64()
	if err != nil {
		return 0, err
	}
	return a.RPC.Submit(ctx, envelope)
}
