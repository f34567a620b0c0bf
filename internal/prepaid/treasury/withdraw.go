package treasury

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Codes for a withdrawal that was not started. Nothing is debited.
const (
	CodeWithdrawalPending = "prepaid_withdrawal_pending"
	CodeUnpayable         = "prepaid_withdrawal_unpayable"
)

func (t *Treasury) withdraw(c *gin.Context, caller account.Caller) (any, error) {
	var request struct {
		Amount string `json:"amount"`
	}
	body, err := account.Read(c, &request)
	if err != nil {
		return nil, err
	}
	amount, err := t.parseAmount(request.Amount)
	if err != nil {
		return nil, err
	}
	reply, _, err := t.Once(c.Request, caller.Account, body, func(claim *account.Claim) ([]byte, error) {
		return t.startWithdrawal(c.Request.Context(), claim, caller.Account, amount)
	})
	c.Status(http.StatusAccepted)
	return reply, err
}

func (t *Treasury) startWithdrawal(ctx context.Context, claim *account.Claim, owner string, amount int64) ([]byte, error) {
	if err := t.checkWithdrawalRate(ctx, owner); err != nil {
		return nil, err
	}
	if err := t.checkPayable(ctx, owner, amount); err != nil {
		return nil, err
	}
	payment, err := t.sign(ctx, owner, amount)
	if err != nil {
		return nil, err
	}
	w := prepaidapi.Withdrawal{ID: uuid.Must(uuid.NewV7()), Amount: t.Book.Decimal(amount), Currency: t.Book.Asset.Symbol, Status: prepaidapi.Pending}
	w.CreatedAt = time.Now().UTC().Truncate(time.Microsecond)
	reply, err := json.Marshal(w)
	if err != nil {
		return nil, err
	}

	var batch pgx.Batch
	batch.Queue(`INSERT INTO prepaid_withdrawals (id, account, amount, payment, created_at) VALUES ($1, $2, $3, $4, $5)`,
		w.ID, owner, amount, payment, w.CreatedAt)
	balances.Post(&batch, balances.Entry{Kind: balances.Withdrawal, Reference: w.ID.String(), Debit: owner, Credit: balances.Treasury, Amount: amount})
	switch err := claim.Commit(ctx, &batch, reply); {
	case postgres.Violates(err, "prepaid_one_withdrawal"):
		return nil, &httpapi.Error{
			Status: http.StatusConflict, Code: CodeWithdrawalPending, Retryable: true,
			Reason: "An earlier withdrawal of this account is still pending.",
		}
	case balances.Overdrawn(err):
		return nil, &httpapi.Error{Status: http.StatusPaymentRequired, Code: account.CodeInsufficientFunds, Reason: "The balance was spent meanwhile."}
	case err != nil:
		return nil, err
	}
	// This only saves a second: Run enqueues every pending withdrawal.
	_, err = t.jobs.Insert(ctx, withdrawalArgs{w.ID}, nil)
	jobs.Failed(ctx, "prepaid_withdrawal", err)
	return reply, nil
}

func (t *Treasury) checkWithdrawalRate(ctx context.Context, owner string) error {
	var recent int
	err := t.Pool.QueryRow(ctx, `
		SELECT count(*) FROM (SELECT created_at FROM prepaid_withdrawals WHERE account = $1 ORDER BY id DESC LIMIT $2) latest
		WHERE created_at > now() - interval '1 hour'`, owner, maxHourlyWithdrawals).Scan(&recent)
	if err != nil || recent < maxHourlyWithdrawals {
		return err
	}
	return account.OverLimit(0, "An account may withdraw %d times in an hour.", maxHourlyWithdrawals)
}

// checkPayable spares the owner a minute's wait for the refund of a withdrawal that cannot succeed.
// It is only a precheck: the ledger and the facilitator make the real ones.
func (t *Treasury) checkPayable(ctx context.Context, owner string, amount int64) error {
	if _, err := t.checkOpen(ctx); err != nil {
		return err
	}
	balance, err := balances.BalanceOf(ctx, t.Pool, owner)
	if err != nil {
		return err
	}
	if balance.Available < amount {
		return account.InsufficientFunds(t.Book, balance.Available, amount)
	}
	if owner == t.Book.Treasury.String() {
		return httpapi.Forbidden("The treasury cannot pay itself.")
	}
	if err := t.auditor.CheckSigner(ctx, t.config.Key); errors.Is(err, ErrNotSigner) {
		jobs.Failed(ctx, "prepaid_withdrawal", err)
		return &httpapi.Error{
			Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true,
			Reason: "The treasury's key is being replaced. Nothing was changed; try again later.",
		}
	} else if err != nil {
		return account.ChainUnavailable(ctx, err)
	}
	return t.checkTransfer(ctx, stellar.Transfer{
		Asset: stellar.MustAddress(t.Book.Asset.Contract), From: t.Book.Treasury, To: stellar.MustAddress(owner), Amount: big.NewInt(amount),
	})
}

// checkTransfer also refuses a transfer that would leave no proof, such as one to the issuer,
// which is a burn. If a stranger landed that, it would be both paid and refunded.
func (t *Treasury) checkTransfer(ctx context.Context, transfer stellar.Transfer) error {
	// Unsigned, because whoever is shown an authorization can land it, and nothing is debited yet.
	trial, err := t.RPC.Simulate(ctx, stellar.CallEnvelope(transfer.Call()), protocol.AuthModeRecord)
	if err != nil {
		return account.ChainUnavailable(ctx, err)
	}
	if trial.Error != "" {
		return &httpapi.Error{
			Status: http.StatusConflict, Code: CodeUnpayable, Retryable: true,
			Reason: fmt.Sprintf("The transfer would fail. The account needs an authorized %s trustline with room for it; if it has one, tell the operator.", t.Book.Asset.Symbol),
		}
	}
	resources, err := scheme.Resources(&trial)
	if err == nil {
		err = scheme.OneTransfer(transfer).Check(t.Book.Network, &trial, resources)
	}
	if refusal, ok := errors.AsType[*scheme.Refusal](err); ok {
		return &httpapi.Error{Status: http.StatusConflict, Code: CodeUnpayable, Reason: "The transfer would be refused. " + refusal.Reason}
	}
	if err != nil {
		return account.ChainUnavailable(ctx, err)
	}
	return nil
}

// sign returns the withdrawal's authorization, as it is stored.
func (t *Treasury) sign(ctx context.Context, owner string, amount int64) ([]byte, error) {
	payer := buyer.Buyer{
		Signer: buyer.KeySigner{Key: t.config.Key, Account: t.Book.Treasury.String()}, Max: t.Book.Decimal(amount),
		Chains: []buyer.Chain{{Network: t.Book.Network, RPC: t.RPC, Assets: []stellar.Asset{t.Book.Asset}}},
	}
	offer, err := payer.Choose(buyer.Request{}, []x402.Requirements{t.requirements(owner, amount)})
	if err != nil {
		return nil, err
	}
	payment, err := payer.SignUnsimulated(ctx, offer)
	if err != nil {
		return nil, account.ChainUnavailable(ctx, err)
	}
	return json.Marshal(payment)
}

func (t *Treasury) listWithdrawals(c *gin.Context, caller account.Caller) (any, error) {
	limit, err := account.Limit(c)
	if err != nil {
		return nil, err
	}
	rows, _ := t.Pool.Query(c.Request.Context(), `
		SELECT id, amount, status, transaction, refusal, created_at FROM prepaid_withdrawals WHERE account = $1 ORDER BY id DESC LIMIT $2`,
		caller.Account, limit)
	withdrawals, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (w prepaidapi.Withdrawal, err error) {
		var amount int64
		err = row.Scan(&w.ID, &amount, &w.Status, &w.Transaction, &w.Refusal, &w.CreatedAt)
		w.Amount, w.Currency, w.CreatedAt = t.Book.Decimal(amount), t.Book.Asset.Symbol, w.CreatedAt.UTC()
		return w, err
	})
	return withdrawals, err
}
