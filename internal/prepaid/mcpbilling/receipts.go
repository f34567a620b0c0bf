package mcpbilling

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
)

// A charge is a call to be paid for and receipted.
type charge struct {
	id         string
	tool       Tool
	consumer   string
	price      Cents
	status     string
	durationMS int64
	usage      []byte
}

// queueCharge queues the debit and its receipt, so that neither can exist without the other.
func (b *Billing) queueCharge(batch *pgx.Batch, sale charge) Receipt {
	now := time.Now().Truncate(time.Millisecond)
	r := Receipt{
		ID: sale.id, ToolID: sale.tool.ID, ToolName: sale.tool.Name, Agent: sale.consumer, Provider: sale.tool.ProviderID,
		Timestamp: timestamp(now), DurationMS: sale.durationMS, Microcents: int64(sale.price), Status: sale.status,
		VerifyURL: b.PublicURL + pagePath,
	}
	r.Signature = b.signer.Sign(r)
	toolID, unknownToolID := r.ToolID, ""
	if r.Provider == unknown {
		toolID, unknownToolID = uuid.Nil.String(), r.ToolID
	}
	batch.Queue(`INSERT INTO prepaid_receipts VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, nullif($12, ''))`,
		r.ID, toolID, r.ToolName, r.Agent, r.Provider, now, r.DurationMS, r.Microcents, r.Status, r.Signature, sale.usage, unknownToolID)
	if sale.price > 0 {
		balances.Post(batch, balances.Entry{Kind: balances.MCP, Reference: r.ID, Debit: r.Agent, Credit: r.Provider, Amount: b.units(sale.price)})
	}
	return r
}

type stored struct {
	Receipt
	CreatedAt string         `json:"created_at"`
	Usage     jsontext.Value `json:"usage,omitzero"`
}

const selectReceipts = `
	SELECT id, coalesce(unknown_tool_id, tool_id::text), tool_name, consumer, provider, issued_at, duration_ms, cost, status, signature, usage
	FROM prepaid_receipts `

func rowToStored(row pgx.CollectableRow) (s stored, err error) {
	var issued time.Time
	err = row.Scan(&s.ID, &s.ToolID, &s.ToolName, &s.Agent, &s.Provider, &issued, &s.DurationMS, &s.Microcents, &s.Status, &s.Signature, (*[]byte)(&s.Usage))
	s.Timestamp, s.CreatedAt = timestamp(issued), timestamp(issued)
	return s, err
}

// secretParam carries the secret of a verify_url.
const secretParam = "secret"

// linkSecret opens one receipt to anyone. It is not the signature, which is shown to whoever checks a receipt.
// It derives from the receipts' secret, so that links outlive a rotation of the treasury's key.
func (b *Billing) linkSecret(id string) string {
	key := account.Keyring(b.signer).Key("receipt link " + id)
	return base64.RawURLEncoding.EncodeToString(key[:])
}

func (b *Billing) linkTo(id string) string {
	return b.PublicURL + Path + "/receipts/" + id + "?" + secretParam + "=" + b.linkSecret(id)
}

var errNoReceipt = account.NotFound("No receipt with this id opens to this key or secret.")

// findReceipt returns a receipt to one of its parties, or without its usage to whoever has its secret.
func (b *Billing) findReceipt(ctx context.Context, id, reader, secret string) (stored, error) {
	if !receiptID.MatchString(id) {
		return stored{}, errNoReceipt
	}
	hasSecret := hmac.Equal([]byte(secret), []byte(b.linkSecret(id)))
	rows, _ := b.Pool.Query(ctx, selectReceipts+`WHERE id = $1 AND ($2 IN (consumer, provider) OR $3)`, id, reader, hasSecret)
	found, err := pgx.CollectOneRow(rows, rowToStored)
	if errors.Is(err, pgx.ErrNoRows) {
		err = errNoReceipt
	}
	if reader != found.Agent && reader != found.Provider {
		found.Usage = nil
	}
	return found, err
}

func (b *Billing) storedReceipt(c *gin.Context, caller account.Caller) (any, error) {
	found, err := b.findReceipt(c.Request.Context(), c.Param("receipt_id"), caller.Account, c.Query(secretParam))
	verification := gin.H{"valid": b.signer.signed(found.Receipt), "algorithm": algorithm, "verified_at": timestamp(time.Now())}
	return gin.H{"receipt": found, "verification": verification}, err
}

// listReceipts gives a consumer key what it bought and a provider key what it sold, newest first.
func (b *Billing) listReceipts(c *gin.Context, caller account.Caller) (any, error) {
	limit, err := account.Limit(c)
	if err != nil {
		return nil, err
	}
	ctx, side := c.Request.Context(), "consumer"
	if caller.Credential == account.Provider {
		side = "provider"
	}
	before := stored{CreatedAt: "infinity"}
	if id := c.Query("before"); id != "" {
		if before, err = b.findReceipt(ctx, id, caller.Account, ""); err != nil {
			return nil, err
		}
	}
	rows, _ := b.Pool.Query(ctx, selectReceipts+`WHERE `+side+` = $1 AND (issued_at, id) < ($2::text::timestamptz, $3)
		ORDER BY issued_at DESC, id DESC LIMIT $4`, caller.Account, before.CreatedAt, before.ID, limit)
	receipts, err := pgx.CollectRows(rows, rowToStored)
	return gin.H{"receipts": receipts}, err
}

func (b *Billing) verifyReceipt(c *gin.Context, _ account.Caller) (any, error) {
	var submitted jsontext.Value
	if err := httpapi.ReadJSON(c, &submitted); err != nil {
		return nil, err
	}
	var wrapper struct {
		Receipt jsontext.Value `json:"receipt"`
	}
	if json.Unmarshal(submitted, &wrapper) == nil && wrapper.Receipt.Kind() == '{' {
		submitted = wrapper.Receipt
	}
	return gin.H{"receipt": submitted, "verification": b.signer.Verify(submitted, time.Now())}, nil
}

//go:embed verify.html
var page string

var pagePolicy = sync.OnceValue(func() string {
	return "default-src 'none'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"script-src " + inlineHash("script") + "; style-src " + inlineHash("style")
})

// inlineHash returns the source expression that admits the page's one element of a kind.
func inlineHash(element string) string {
	_, rest, _ := strings.Cut(page, "<"+element+">")
	content, _, _ := strings.Cut(rest, "</"+element+">")
	sum := sha256.Sum256([]byte(content))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func servePage(c *gin.Context, _ account.Caller) (any, error) {
	c.Header("Content-Security-Policy", pagePolicy())
	c.Data(http.StatusOK, "text/html; charset=utf-8", []byte(page))
	return nil, nil
}

// Prune forgets receipts after 400 days. Their entries stay, and their holders can still verify them.
func Prune(ctx context.Context, pool *pgxpool.Pool) error {
	return postgres.Prune(ctx, pool, "prepaid_receipts", `issued_at AT TIME ZONE 'UTC' < now() AT TIME ZONE 'UTC' - interval '400 days'`)
}
