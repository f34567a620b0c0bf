// Package mcpbilling sells calls to MCP tools against the ledger, in the wire format of
// the MCP Billing Spec v0.1: a proxy, metering, and signed receipts.
package mcpbilling

import (
	"errors"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
)

// Where the specification puts its routes.
const (
	ProxyPath  = "/api/bazaar/proxy"
	Path       = "/api/v1/bazaar"
	VerifyPath = "/api/v1/verify"
	pagePath   = "/verify"
)

// Codes of this protocol alone. On its routes every code is written in upper case.
const (
	CodeUnavailable       = "UNAVAILABLE"
	CodeTimeout           = "PROXY_TIMEOUT"
	CodeProviderError     = "PROVIDER_ERROR"
	CodePriceAboveLimit   = "PRICE_ABOVE_LIMIT"
	CodeAllowanceExceeded = "ALLOWANCE_EXCEEDED"
	CodeToolNameTaken     = "TOOL_NAME_TAKEN"
)

// Billing serves the protocol's routes.
type Billing struct {
	*account.Accounts
	signer   signer
	policy   outbound.Policy
	upstream *upstream
	// unitsPerMicrocent converts the protocol's prices to the ledger's amounts.
	unitsPerMicrocent int64
}

// New returns the billing service. Close it when done. The secret keys the receipts' HMAC.
// The guard says how providers are reached, and its Timeout is that of one attempt, 10 s by default.
func New(accounts *account.Accounts, receiptSecret string, guard outbound.Config) *Billing {
	b := &Billing{
		Accounts: accounts, signer: signer(receiptSecret),
		policy: guard.Policy, upstream: newUpstream(guard), unitsPerMicrocent: 1,
	}
	for range accounts.Book.Asset.Decimals - MinDecimals {
		b.unitsPerMicrocent *= 10
	}
	return b
}

// Close ends the sessions with providers' servers.
func (b *Billing) Close() { b.upstream.close() }

// Routes adds the protocol's routes.
func (b *Billing) Routes(r gin.IRouter) {
	const anyKey = account.Consumer | account.Provider
	route := b.Guard(b.fail)
	r.POST(ProxyPath, route(account.Consumer, b.proxy))
	r.POST(Path+"/meter", route(anyKey, b.meter))
	r.GET(Path+"/balance", route(anyKey, b.balance))
	r.PUT(Path+"/allowances/:provider_id", route(account.Owner|account.Consumer, b.setAllowance))

	r.PUT(Path+"/provider", route(account.Owner|account.Provider, b.putProvider))
	r.PUT(Path+"/tools/:tool_name", route(account.Owner|account.Provider, b.putTool))
	r.GET(Path+"/tools", route(account.Anyone, b.listTools))

	r.GET(Path+"/receipts", route(anyKey, b.listReceipts))
	byKey, bySecret := route(anyKey, b.storedReceipt), route(anyKey|account.Optional, b.storedReceipt)
	r.GET(Path+"/receipts/:receipt_id", func(c *gin.Context) {
		if c.Query(secretParam) == "" {
			byKey(c)
		} else {
			bySecret(c)
		}
	})
	r.POST(VerifyPath, route(account.Anyone, b.verifyReceipt))
	r.GET(VerifyPath, func(c *gin.Context) {
		c.Header("Allow", http.MethodPost)
		c.AbortWithStatus(http.StatusMethodNotAllowed)
	})
	r.GET(pagePath, route(account.Anyone, servePage))
}

// detailed is an error with more members for its JSON body.
type detailed struct {
	refusal *httpapi.Error
	members gin.H
}

func (d detailed) Error() string { return d.refusal.Error() }
func (d detailed) Unwrap() error { return d.refusal }

func (b *Billing) fail(c *gin.Context, err error) {
	refusal := httpapi.Explain(c, err)
	body := gin.H{"error": true, "code": strings.ToUpper(refusal.Code), "message": refusal.Reason}
	if more, ok := errors.AsType[detailed](err); ok {
		maps.Copy(body, more.members)
	}
	switch refusal.Code {
	case httpapi.CodeUnauthorized:
		body["docs"] = b.PublicURL + "/openapi.json"
	case httpapi.CodeRateLimited:
		body["retry_after_seconds"] = time.Minute.Seconds()
		c.Header("Retry-After", "60")
	}
	httpapi.JSON(c, refusal.Status, body)
}

func (b *Billing) units(price Cents) int64 { return int64(price) * b.unitsPerMicrocent }
func (b *Billing) cents(units int64) Cents { return Cents(units / b.unitsPerMicrocent) }

// explainDebit turns the ledger's refusal of a price into the protocol's.
func (b *Billing) explainDebit(c *gin.Context, err error, consumer string, price Cents) error {
	if !balances.Overdrawn(err) {
		return err
	}
	balance, err := balances.BalanceOf(c.Request.Context(), b.Pool, consumer)
	if err != nil {
		return err
	}
	return b.insufficientFunds(balance.Available, price)
}

func (b *Billing) insufficientFunds(available int64, price Cents) error {
	return detailed{account.InsufficientFunds(b.Book, available, b.units(price)), gin.H{"cost_cents": price, "balance_cents": b.cents(available)}}
}

func (b *Billing) balance(c *gin.Context, caller account.Caller) (any, error) {
	balance, err := balances.BalanceOf(c.Request.Context(), b.Pool, caller.Account)
	available := b.cents(balance.Available)
	return gin.H{"agent_id": caller.Account, "balance_cents": available, "balance_microcents": int64(available)}, err
}
