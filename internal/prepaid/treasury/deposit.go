package treasury

import (
	"context"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
)

// CodeContractPayer refuses a deposit that nobody could spend.
const CodeContractPayer = "prepaid_contract_payer"

func (t *Treasury) newSeller(ctx context.Context) (*seller.Seller, error) {
	return seller.New(ctx, seller.Config{
		Facilitator: depositFacilitator{t}, PayTo: t.Book.Treasury.String(), Network: t.Book.Network, Asset: t.Book.Asset,
		// One call waits as long as a request may, and a deposit is credited whether or not its buyer hears of it.
		RetryFor: time.Nanosecond,
	})
}

// deposit is an x402 resource, so that any stock buyer can fund its balance.
// Since gin sends no status before a body, the answer can be left to the caller, as on the other routes.
func (t *Treasury) deposit(c *gin.Context, _ account.Caller) (reply any, failure error) {
	amount, err := t.parseAmount(c.Query("amount"))
	if err != nil {
		return nil, err
	}
	price := t.Book.Decimal(amount)
	paid, err := t.seller.Handler(seller.Route{
		URL: t.PublicURL + prepaidapi.Path + "/deposits?amount=" + price, Price: price, TimeoutSeconds: authorizationSeconds, Unlisted: true,
		Description:  "A deposit to the payer's prepaid balance, which the operator of this service holds.",
		WriteRefusal: func(_ http.ResponseWriter, refusal *seller.Refusal) { failure = errorFor(refusal) },
	}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if reply, failure = t.takeDeposit(seller.From(r.Context()), price); failure != nil {
			w.WriteHeader(http.StatusTooManyRequests) // Any failing status keeps it from being settled.
		}
	}))
	if err != nil {
		return nil, err
	}
	paid.ServeHTTP(c.Writer, c.Request)
	return reply, failure
}

func errorFor(refusal *seller.Refusal) error {
	if refusal.Status == http.StatusBadRequest {
		return httpapi.BadRequest(refusal.Message)
	}
	return &httpapi.Error{Status: refusal.Status, Code: refusal.Code, Reason: refusal.Message}
}

// takeDeposit has a verified payment, so only an account's own payments count against it.
func (t *Treasury) takeDeposit(sale *seller.Sale, price string) (prepaidapi.Deposit, error) {
	rate := ratelimit.Rate{Burst: maxHourlyDeposits, Period: time.Hour}
	if wait := t.deposits.Take(sale.Payer, rate, 1, time.Now()); wait > 0 {
		return prepaidapi.Deposit{}, account.OverLimit(wait, "An account may deposit %d times in an hour.", maxHourlyDeposits)
	}
	settled, err := sale.Settle()
	if settled.Transaction == "" { // Nothing was sent, so it cost no fee.
		t.deposits.Charge(sale.Payer, rate, -1, time.Now())
	}
	return prepaidapi.Deposit{Account: sale.Payer, Amount: price, Currency: t.Book.Asset.Symbol, Transaction: settled.Transaction}, err
}

// A depositFacilitator calls the facilitator in this process. No answer can be lost on the way, so
// it passes on no idempotency key, and any replica can finish a deposit that another was told is pending.
type depositFacilitator struct{ *Treasury }

func (f depositFacilitator) Supported(context.Context) (x402.Supported, error) {
	kind := x402.Kind{Version: x402.Version, Scheme: x402.SchemeExact, Network: f.Book.Network.ID, Extra: x402.SponsoredFees()}
	return x402.Supported{Kinds: []x402.Kind{kind}}, nil
}

func (f depositFacilitator) VerifyWithKey(ctx context.Context, request x402.Request, _ string) (x402.VerifyResponse, error) {
	verdict, _ := f.config.Facilitator.Verify(ctx, &request, f.caller(balances.Deposit, ""), "")
	return verdict, nil
}

func (f depositFacilitator) Settle(ctx context.Context, request x402.Request, _ string) (x402.SettleResponse, string, error) {
	settled, _ := f.config.Facilitator.Settle(ctx, &request, f.caller(balances.Deposit, seller.From(ctx).Payer), "")
	return settled, "", nil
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
