package account

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
)

func (a *Accounts) terms(c *gin.Context, _ Caller) error {
	httpapi.JSON(c, http.StatusOK, prepaidapi.Terms{
		Network: a.Book.Network.ID, Asset: a.Book.Asset.Contract, Currency: a.Book.Asset.Symbol,
		Treasury: a.Book.Treasury.String(), SigningKey: a.challenger.Address(),
	})
	return nil
}

func (a *Accounts) summary(c *gin.Context, caller Caller) error {
	balance, err := balances.BalanceOf(c.Request.Context(), a.Pool, caller.Account)
	if err == nil {
		httpapi.JSON(c, http.StatusOK, prepaidapi.Summary{
			Account: caller.Account, DID: a.Book.DID(caller.Account), Currency: a.Book.Asset.Symbol,
			Available: a.Book.Decimal(balance.Available), Held: a.Book.Decimal(balance.Held),
		})
	}
	return err
}

// A Line is an entry as one of its accounts sees it. A debit has a negative amount.
type Line struct {
	ID           int64         `json:"id"`
	Kind         balances.Kind `json:"kind"`
	Reference    string        `json:"reference"`
	Counterparty string        `json:"counterparty"`
	Amount       string        `json:"amount"`
	CreatedAt    time.Time     `json:"created_at"`
}

func (a *Accounts) statement(c *gin.Context, caller Caller) error {
	limit, err := Limit(c)
	if err != nil {
		return err
	}
	before, err := strconv.ParseInt(c.DefaultQuery("before", strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if err != nil {
		return Invalid("before must be an entry's id.")
	}
	entries, err := balances.Statement(c.Request.Context(), a.Pool, caller.Account, before, limit)
	if err != nil {
		return err
	}
	lines := make([]Line, len(entries))
	for i, entry := range entries {
		other, amount := entry.Debit, entry.Amount
		if other == caller.Account {
			other, amount = entry.Credit, -amount
		}
		lines[i] = Line{entry.ID, entry.Kind, entry.Reference, other, a.Book.Decimal(amount), entry.At.UTC()}
	}
	httpapi.JSON(c, http.StatusOK, lines)
	return nil
}
