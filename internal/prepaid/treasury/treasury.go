// Package treasury moves money between the chain and the prepaid ledger, and checks that they agree.
//
// The ledger changes only on proof. A deposit is credited from the facilitator's record of it, and
// a withdrawal is refunded only when the chain shows that its one authorization can never land.
package treasury

import (
	"context"
	"fmt"
	"math/big"

	"github.com/gin-gonic/gin"
	"github.com/stellar/go-stellar-sdk/keypair"
	"golang.org/x/sync/singleflight"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
)

// authorizationSeconds is how long a deposit's or a withdrawal's authorization lasts.
const authorizationSeconds = 60

// These keep one account from spending the fees that are set aside for everyone's transfers.
const (
	maxHourlyDeposits    = 10
	maxHourlyWithdrawals = 10
)

// Config is what a Treasury needs beside the accounts.
type Config struct {
	Key         *keypair.Full
	Facilitator *facilitator.Facilitator
	// HourlyFees is how many of the sponsor's stroops deposits may use in an hour, and withdrawals as many again.
	// At 0 each has the share of an API key.
	HourlyFees int64
}

// A Treasury takes deposits and pays withdrawals. It runs beside a facilitator.
type Treasury struct {
	*account.Accounts
	config   Config
	seller   *seller.Seller
	deposits *ratelimit.Limiter // by payer
	finder   *landing.Finder
	jobs     *jobs.Client
	auditor  Auditor
	witness  *postgres.Witness
	checking singleflight.Group
}

// New returns a treasury.
func New(ctx context.Context, accounts *account.Accounts, cfg Config) (*Treasury, error) {
	client, err := jobs.NewClient(accounts.Pool)
	if err != nil {
		return nil, err
	}
	t := &Treasury{
		Accounts: accounts, config: cfg,
		deposits: ratelimit.New(),
		finder:   landing.NewFinder(accounts.RPC, accounts.Book.Network), jobs: client,
		auditor: Auditor{Pool: accounts.Pool, RPC: accounts.RPC, Book: accounts.Book}, witness: postgres.NewWitness(accounts.Pool),
	}
	t.seller, err = t.newSeller(ctx)
	return t, err
}

// caller says who a transfer is for. Deposits and withdrawals each have their own share of the fee
// budget, the channel accounts and the RPC, and the facilitator divides that share fairly by account.
// So one account cannot hold up another's withdrawal, and prepaid users together cannot starve sellers.
func (t *Treasury) caller(kind balances.Kind, account string) access.Caller {
	return access.Caller{Subject: Subject(kind), Account: account, HourlyFeeBudget: t.config.HourlyFees, IsPayer: kind == balances.Withdrawal}
}

// Routes adds the routes for deposits and withdrawals.
func (t *Treasury) Routes(r gin.IRouter) {
	route := t.Guard(httpapi.Fail)
	r.POST(prepaidapi.Path+"/deposits", route(account.Anyone, t.deposit))
	r.GET(prepaidapi.Path+"/deposits", route(account.Owner, t.listDeposits))
	r.POST(prepaidapi.Path+"/withdrawals", route(account.Owner, t.withdraw))
	r.GET(prepaidapi.Path+"/withdrawals", route(account.Owner, t.listWithdrawals))
}

func (t *Treasury) requirements(payTo string, amount int64) x402.Requirements {
	return x402.Requirements{
		Scheme: x402.SchemeExact, Network: t.Book.Network.ID, Asset: t.Book.Asset.Contract, PayTo: payTo,
		Amount: fmt.Sprint(amount), MaxTimeoutSeconds: authorizationSeconds, Extra: x402.SponsoredFees(),
	}
}

// parseAmount reads the amount of a transfer that the facilitator would take. Its errors are fit for httpapi.Fail.
func (t *Treasury) parseAmount(text string) (int64, error) {
	amount, err := t.Book.ParseAmount(text)
	switch asset := t.Book.Asset; {
	case err != nil:
		return 0, httpapi.BadRequest(fmt.Sprintf("The amount %v.", err))
	case asset.Min != nil && asset.Min.Cmp(big.NewInt(amount)) > 0:
		return 0, httpapi.BadRequest("The amount is below the minimum of " + asset.Format(asset.Min) + ".")
	case asset.Max != nil && asset.Max.Cmp(big.NewInt(amount)) < 0:
		return 0, httpapi.BadRequest("The amount is above the maximum of " + asset.Format(asset.Max) + ".")
	}
	return amount, nil
}

// Subject is what the facilitator records as the sender of deposits, or of withdrawals.
func Subject(kind balances.Kind) string { return "prepaid:" + string(kind) }
