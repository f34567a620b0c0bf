package facilitator

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/stellar"
)

const defaultPage, maxPage = 20, 100

// Lookups answers the /settlements routes. It needs no sponsor key. Give it another
// pool than the payments', so that readers cannot crowd them out.
type Lookups struct{ Pool *pgxpool.Pool }

// Routes mounts the lookups.
func (l Lookups) Routes(r gin.IRouter) {
	r.GET("/settlements", l.handleList)
	r.GET("/settlements/:hash", l.handleHash)
}

const lookupTimeout = 5 * time.Second

func (l Lookups) handleHash(c *gin.Context) {
	hash := strings.ToLower(c.Param("hash"))
	if raw, err := hex.DecodeString(hash); err != nil || len(raw) != sha256.Size {
		httpapi.Fail(c, httpapi.BadRequest("A transaction hash is 64 hexadecimal digits."))
		return
	}
	ctx, cancel := context.WithTimeout(c.Request.Context(), lookupTimeout)
	defer cancel()
	found, err := querySettlements(ctx, l.Pool, `id = ANY (ARRAY(
		SELECT id FROM settlements WHERE transaction = $1
		UNION ALL SELECT settlement_id FROM submissions WHERE hash = $1
		UNION ALL SELECT settlement_id FROM submissions WHERE inner_hash = $1)) ORDER BY id LIMIT 1`, hash)
	if err == nil && len(found) == 0 {
		err = &httpapi.Error{Status: http.StatusNotFound, Code: CodeSettlementNotFound, Reason: "No settlement on record has this transaction."}
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	httpapi.JSON(c, http.StatusOK, found[0])
}

type settlementPage struct {
	Items      []Settlement `json:"items"`
	Pagination struct {
		Limit  int        `json:"limit"`
		Cursor *uuid.UUID `json:"cursor"`
	} `json:"pagination"`
}

func (l Lookups) handleList(c *gin.Context) {
	var page settlementPage
	condition, args, limit, err := parseListQuery(c)
	if err == nil {
		ctx, cancel := context.WithTimeout(c.Request.Context(), lookupTimeout)
		defer cancel()
		page.Items, err = querySettlements(ctx, l.Pool, condition+` ORDER BY id DESC LIMIT $1`, args...)
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	if page.Pagination.Limit = limit; len(page.Items) > limit {
		page.Items = page.Items[:limit]
		page.Pagination.Cursor = &page.Items[limit-1].id
	}
	httpapi.JSON(c, http.StatusOK, page)
}

// parseListQuery returns an SQL condition with its arguments, and the page size.
// The first argument is one more than that size.
func parseListQuery(c *gin.Context) (condition string, args []any, limit int, err error) {
	bad := func(reason string) (string, []any, int, error) { return "", nil, 0, httpapi.BadRequest(reason) }
	query := c.Request.URL.Query()
	for name, values := range query {
		if len(values) > 1 || !slices.Contains([]string{"payer", "nonce", "payTo", "network", "limit", "cursor"}, name) {
			return bad("The parameters are payer with nonce, or payTo, and network, limit and cursor, each at most once.")
		}
	}
	networks := []string{stellar.Testnet.ID, stellar.Pubnet.ID}
	if query.Has("network") {
		network, err := stellar.ParseNetwork(query.Get("network"))
		if err != nil {
			return bad("network must be stellar:testnet or stellar:pubnet.")
		}
		networks = []string{network.ID}
	}
	if limit, err = strconv.Atoi(c.DefaultQuery("limit", strconv.Itoa(defaultPage))); err != nil || limit < 1 {
		return bad("limit must be a whole number from 1.")
	}
	cursor, err := uuid.Parse(c.DefaultQuery("cursor", uuid.Max.String()))
	if err != nil {
		return bad("cursor must be the one that the previous page gave.")
	}
	limit = min(limit, maxPage)
	condition, args, err = parseParty(query)
	return condition, append([]any{limit + 1, cursor, networks}, args...), limit, err
}

// parseParty returns the condition for whose settlements are asked for, and its arguments from the fourth on.
func parseParty(query url.Values) (condition string, args []any, err error) {
	bad := func(reason string) (string, []any, error) { return "", nil, httpapi.BadRequest(reason) }
	if query.Has("payTo") == (query.Has("payer") || query.Has("nonce")) {
		return bad("Give either payer and nonce, or payTo.")
	}
	if query.Has("payTo") {
		payTo, err := stellar.ParseAddress(query.Get("payTo"))
		if err != nil {
			return bad("payTo is " + err.Error() + ".")
		}
		// An account's list includes its muxed forms.
		paid := `recipient = $4`
		if payTo != payTo.Base() {
			paid = `pay_to = $4 AND pay_to <> recipient`
		}
		return `id = ANY (ARRAY(
			SELECT page.id FROM unnest($3::text[]) AS asked, LATERAL (
			    SELECT id FROM settlements WHERE ` + paid + ` AND network = asked AND uuid_send(id) < uuid_send($2)
			    ORDER BY uuid_send(id) DESC LIMIT $1) AS page))`, []any{payTo.String()}, nil
	}
	payer, err := stellar.ParseAddress(query.Get("payer"))
	if err != nil {
		return bad("payer is " + err.Error() + ".")
	}
	nonce, err := strconv.ParseInt(query.Get("nonce"), 10, 64)
	if err != nil {
		return bad("nonce must be the authorization's, a signed 64-bit integer.")
	}
	return `id < $2 AND network = ANY ($3) AND payer = $4 AND nonce = $5`, []any{payer.String(), nonce}, nil
}
