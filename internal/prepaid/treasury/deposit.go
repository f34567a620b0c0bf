package treasury

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/x402"
)

// Codes of the 402 that asks for a deposit. A refused payment may carry one of the facilitator's instead.
const (
	CodePaymentRequired = "payment_required"
	CodeContractPayer   = "prepaid_contract_payer"
)

// deposit is an x402 resource, so that any stock buyer can fund its balance.
func (t *Treasury) deposit(c *gin.Context, _ account.Caller) (any, error) {
	amount, err := t.parseAmount(c.Query("amount"))
	if err != nil {
		return nil, err
	}
	request := x402.Request{Version: x402.Version, Requirements: t.requirements(t.Book.Treasury.String(), amount)}

	signature := c.GetHeader(x402.HeaderPaymentSignature)
	if signature == "" {
		return nil, t.demand(c, amount, CodePaymentRequired, "Pay as the PAYMENT-REQUIRED header asks. The payer's account is credited.")
	}
	if err := x402.DecodeHeader(signature, &request.Payload); err != nil {
		return nil, httpapi.BadRequest("The PAYMENT-SIGNATURE header is not an x402 payment in base64.")
	}
	request.Payload.Resource, request.Payload.Extensions = nil, nil // A deposit is nothing to catalog.

	// Verified first, so that only an account's own payments count against it.
	ctx := c.Request.Context()
	verdict, _ := t.config.Settler.Verify(ctx, &request, t.caller(balances.Deposit, ""))
	if !verdict.IsValid {
		return nil, t.demand(c, amount, verdict.InvalidReason, verdict.InvalidMessage)
	}
	rate := ratelimit.Rate{Burst: maxHourlyDeposits, Period: time.Hour}
	if wait := t.deposits.Take(verdict.Payer, rate, 1, time.Now()); wait > 0 {
		return nil, account.OverLimit(wait, "An account may deposit %d times in an hour.", maxHourlyDeposits)
	}
	settled, _ := t.config.Settler.Settle(ctx, &request, t.caller(balances.Deposit, verdict.Payer), "")
	if settled.Transaction == "" { // Nothing was sent, so it cost no fee.
		t.deposits.Charge(verdict.Payer, rate, -1, time.Now())
	}
	header, err := x402.EncodeHeader(settled)
	if err != nil {
		return nil, err
	}
	c.Header(x402.HeaderPaymentResponse, header)
	if !settled.Success {
		return nil, t.demand(c, amount, settled.ErrorReason, settled.ErrorMessage)
	}
	return prepaidapi.Deposit{
		Account: settled.Payer, Amount: t.Book.Decimal(amount), Currency: t.Book.Asset.Symbol, Transaction: settled.Transaction,
	}, nil
}

// demand returns the 402 that asks for a deposit, and says why.
func (t *Treasury) demand(c *gin.Context, amount int64, code, reason string) error {
	header, err := x402.EncodeHeader(x402.PaymentRequired{
		Version: x402.Version, Error: code, Accepts: []x402.Requirements{t.requirements(t.Book.Treasury.String(), amount)},
		Resource: x402.Resource{
			URL:         t.PublicURL + prepaidapi.Path + "/deposits?amount=" + t.Book.Decimal(amount),
			Description: "A deposit to the payer's prepaid balance, which the operator of this service holds.",
		},
	})
	if err != nil {
		return err
	}
	c.Header(x402.HeaderPaymentRequired, header)
	return &httpapi.Error{Status: http.StatusPaymentRequired, Code: code, Reason: reason}
}

// listDeposits returns the deposits that have been credited, newest first.
func (t *Treasury) listDeposits(c *gin.Context, caller account.Caller) (any, error) {
	limit, err := account.Limit(c)
	if err != nil {
		return nil, err
	}
	rows, _ := t.Pool.Query(c.Request.Context(), `
		SELECT amount, transaction FROM prepaid_transfers WHERE account = $1 AND amount > 0 AND booked_by <> 'own'
		ORDER BY booked_at DESC LIMIT $2`, caller.Account, limit)
	deposits, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (d prepaidapi.Deposit, err error) {
		var amount int64
		err = row.Scan(&amount, &d.Transaction)
		d.Account, d.Amount, d.Currency = caller.Account, t.Book.Decimal(amount), t.Book.Asset.Symbol
		return d, err
	})
	return deposits, err
}
