package facilitator

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	defaultPage, maxPage = 20, 100
	lookupTimeout        = 5 * time.Second
)

// A Settlement is the public view of a payment. It holds only what the network
// has been shown: no resource, caller or envelope, and not who collected it.
type Settlement struct {
	Network          string      `json:"network"`
	State            store.State `json:"state"`
	Transaction      string      `json:"transaction"`
	Payer            string      `json:"payer"`
	Nonce            int64       `json:"nonce,string"`
	PayTo            string      `json:"payTo"`
	Asset            string      `json:"asset"`
	Amount           string      `json:"amount"`
	ExpirationLedger uint32      `json:"expirationLedger"`

	// The evidence. Ledger holds the transfer or, for a failure, is the one from which there can be none.
	Ledger       uint32          `json:"ledger,omitzero"`
	EventIndex   *int            `json:"eventIndex,omitzero"`
	SettledBy    string          `json:"settledBy,omitzero"`
	ErrorReason  string          `json:"errorReason,omitzero"`
	ErrorMessage string          `json:"errorMessage,omitzero"`
	Submissions  []store.Attempt `json:"submissions"`
}

func settlementOf(p store.Payment) Settlement {
	s := Settlement{
		Network: p.Network, State: p.State, Transaction: p.Hash(), Payer: p.Payer, Nonce: p.Nonce, PayTo: p.PayTo, Asset: p.Asset,
		Amount: p.Amount, ExpirationLedger: p.ExpirationLedger, Ledger: p.Ledger, EventIndex: p.TransferIndex, Submissions: p.Attempts,
	}
	switch p.State {
	case store.Settled:
		s.SettledBy = p.SettledBy()
	case store.Failed:
		s.ErrorReason, s.ErrorMessage = p.FailureCode, p.FailureReason
	case store.Pending: // A cause is not an outcome until it is proven.
	}
	return s
}

type settlementPage struct {
	Items      []Settlement `json:"items"`
	Pagination struct {
		Limit  int        `json:"limit"`
		Cursor *uuid.UUID `json:"cursor"`
	} `json:"pagination"`
}

// Lookups answers the /settlements routes. It needs no sponsor key. Give it another
// pool than the payments', so that readers cannot crowd them out.
type Lookups struct{ Store store.Store }

// Routes mounts the lookups.
func (l Lookups) Routes(r gin.IRouter) {
	r.GET("/settlements", l.handleList)
	r.GET("/settlements/:hash", l.handleHash)
}

func (l Lookups) handleHash(c *gin.Context) {
	hash := strings.ToLower(c.Param("hash"))
	if !stellar.IsHash(hash) {
		httpapi.Fail(c, httpapi.BadRequest("A transaction hash is 64 hexadecimal digits."))
		return
	}
	ctx, cancel := context.WithTimeout(c.Request.Context(), lookupTimeout)
	defer cancel()
	found, err := l.Store.ByHash(ctx, hash)
	if err == nil && len(found) == 0 {
		err = &httpapi.Error{Status: http.StatusNotFound, Code: x402.CodeSettlementNotFound, Reason: "No settlement on record has this transaction."}
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	httpapi.JSON(c, http.StatusOK, settlementOf(found[0]))
}

func (l Lookups) handleList(c *gin.Context) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), lookupTimeout)
	defer cancel()
	page, err := parsePage(c)
	var answer settlementPage
	var found []store.Payment
	if err == nil {
		answer.Pagination.Limit = page.Limit
		page.Limit++ // One more shows whether there is a next page.
		found, err = l.list(ctx, c.Request.URL.Query(), page)
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	if limit := answer.Pagination.Limit; len(found) > limit {
		found, answer.Pagination.Cursor = found[:limit], &found[limit-1].ID
	}
	for _, p := range found {
		answer.Items = append(answer.Items, settlementOf(p))
	}
	httpapi.JSON(c, http.StatusOK, answer)
}

func parsePage(c *gin.Context) (page store.Page, err error) {
	query := c.Request.URL.Query()
	for name, values := range query {
		if len(values) > 1 || !slices.Contains([]string{"payer", "nonce", "payTo", "network", "limit", "cursor"}, name) {
			return page, httpapi.BadRequest("The parameters are payer with nonce, or payTo, and network, limit and cursor, each at most once.")
		}
	}
	page.Networks = []string{stellar.Testnet.ID, stellar.Pubnet.ID}
	if query.Has("network") {
		network, err := stellar.ParseNetwork(query.Get("network"))
		if err != nil {
			return page, httpapi.BadRequest("network must be stellar:testnet or stellar:pubnet.")
		}
		page.Networks = []string{network.ID}
	}
	if page.Limit, err = strconv.Atoi(c.DefaultQuery("limit", strconv.Itoa(defaultPage))); err != nil || page.Limit < 1 {
		return page, httpapi.BadRequest("limit must be a whole number from 1.")
	}
	if page.Before, err = uuid.Parse(c.DefaultQuery("cursor", uuid.Max.String())); err != nil {
		return page, httpapi.BadRequest("cursor must be the one that the previous page gave.")
	}
	page.Limit = min(page.Limit, maxPage)
	return page, nil
}

func (l Lookups) list(ctx context.Context, query url.Values, page store.Page) ([]store.Payment, error) {
	if query.Has("payTo") == (query.Has("payer") || query.Has("nonce")) {
		return nil, httpapi.BadRequest("Give either payer and nonce, or payTo.")
	}
	if query.Has("payTo") {
		payTo, err := stellar.ParseAddress(query.Get("payTo"))
		if err != nil {
			return nil, httpapi.BadRequest("payTo is " + err.Error() + ".")
		}
		return l.Store.ByRecipient(ctx, payTo, page)
	}
	payer, err := stellar.ParseAddress(query.Get("payer"))
	if err != nil {
		return nil, httpapi.BadRequest("payer is " + err.Error() + ".")
	}
	nonce, err := strconv.ParseInt(query.Get("nonce"), 10, 64)
	if err != nil {
		return nil, httpapi.BadRequest("nonce must be the authorization's, a signed 64-bit integer.")
	}
	return l.Store.ByNonce(ctx, payer, nonce, page)
}
