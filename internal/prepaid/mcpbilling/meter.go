package mcpbilling

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	maxMetadataBytes    = 4096
	maxUnknownNameBytes = 128
	// unknown is the specification's word for the provider of a tool that is not sold here, and for its missing id.
	unknown = "unknown"
)

// usage is what a metering event adds to its receipt.
type usage struct {
	InputTokens  uint32         `json:"input_tokens"`
	OutputTokens uint32         `json:"output_tokens"`
	Metadata     jsontext.Value `json:"metadata,omitzero"`
}

// An event reports a call that did not pass through the proxy.
type event struct {
	toolChoice
	usage
	Agent      string  `json:"agent_id"`
	Status     string  `json:"status"`
	DurationMS float64 `json:"duration_ms"`
	MaxCost    *Cents  `json:"max_cost_cents"`
}

// validate fills in the event's defaults and says whether the caller may report it.
func (e *event) validate(caller account.Caller) error {
	e.Status = cmp.Or(e.Status, statusSuccess)
	byConsumer := caller.Credential == account.Consumer
	if byConsumer {
		e.Agent = cmp.Or(e.Agent, caller.Account)
	}
	switch kind := e.Metadata.Kind(); {
	case e.Agent == "":
		return account.Invalid("agent_id is required with a provider key.")
	case e.Status != statusSuccess && e.Status != "error" && e.Status != "timeout":
		return account.Invalid("status must be success, error or timeout.")
	case e.DurationMS < 0 || e.DurationMS > 1e12:
		return account.Invalid("duration_ms must be from 0 to 10^12.")
	case len(e.Metadata) > maxMetadataBytes || len(e.Metadata) > 0 && kind != '{' && kind != 'n':
		return account.Invalid("metadata must be an object of at most %d bytes.", maxMetadataBytes)
	case byConsumer && e.Agent != caller.Account:
		return httpapi.Forbidden("A consumer key meters only for its own account.")
	case byConsumer && e.Status != statusSuccess:
		return httpapi.Forbidden("A consumer key can report only success.")
	}
	return nil
}

func (b *Billing) meter(c *gin.Context, caller account.Caller) (any, error) {
	var e event
	body, err := account.Read(c, &e)
	if err != nil {
		return nil, err
	}
	if err := e.validate(caller); err != nil {
		return nil, err
	}
	reply, replayed, err := b.Once(c.Request, caller.Account, body, func(claim *account.Claim) ([]byte, error) {
		return b.record(c, claim, caller, e)
	})
	if err != nil {
		return nil, err
	}
	if replayed {
		c.Header(headerReplay, "true")
	}
	c.Status(http.StatusCreated)
	return reply, nil
}

var errAllowance = &httpapi.Error{
	Status: http.StatusForbidden, Code: CodeAllowanceExceeded,
	Reason: "The agent has not allowed this provider to charge that much. It does so with PUT " + Path + "/allowances/{provider_id}.",
}

func (b *Billing) record(c *gin.Context, claim *account.Claim, caller account.Caller, e event) ([]byte, error) {
	ctx := c.Request.Context()
	tool, err := b.findOffer(ctx, e.toolChoice)
	if errors.Is(err, errNoTool) && caller.Credential == account.Consumer {
		tool, err = unknownTool(e.toolChoice)
	}
	if err != nil {
		return nil, err
	}
	sale := charge{id: newReceiptID(), tool: tool.Tool, consumer: e.Agent, status: e.Status, durationMS: int64(e.DurationMS)}
	if e.Status == statusSuccess {
		sale.price = tool.priceFor(e.Agent)
	}
	if sale.usage, err = json.Marshal(e.usage); err != nil {
		return nil, err
	}
	if err := claim.Reserve(len(sale.usage)); err != nil {
		return nil, err
	}
	var batch pgx.Batch
	if caller.Credential == account.Provider {
		err = b.queueAllowance(ctx, &batch, caller.Account, sale)
	} else {
		err = checkLimit(sale.price, e.MaxCost)
	}
	if err != nil {
		return nil, err
	}

	receipt := b.queueCharge(&batch, sale)
	receipt.VerifyURL = b.linkTo(receipt.ID)
	reply, err := json.Marshal(gin.H{
		"metered": true, "tool_id": tool.ID, "agent_id": e.Agent, "cost_microcents": receipt.Microcents, "cost_cents": sale.price,
		"status": e.Status, "timestamp": receipt.Timestamp, "receipt": receipt,
	}, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	switch err := claim.Commit(ctx, &batch, reply); {
	case postgres.Violates(err, "prepaid_within_allowance"):
		return nil, errAllowance
	case balances.Overdrawn(err) && caller.Account != e.Agent:
		// The agent's balance is not the provider's to read.
		return nil, &httpapi.Error{Status: http.StatusPaymentRequired, Code: account.CodeInsufficientFunds, Reason: "The agent's balance does not cover the price."}
	default:
		return reply, b.explainDebit(c, err, e.Agent, sale.price)
	}
}

// unknownTool stands for a tool that is not sold here, whose calls a consumer records at no cost.
func unknownTool(choice toolChoice) (offer, error) {
	// With a | in its id, the receipt could never be verified.
	if max(len(choice.ToolID), len(choice.ToolName)) > maxUnknownNameBytes || strings.ContainsAny(choice.ToolID, "|\x00") || strings.ContainsRune(choice.ToolName, 0) {
		return offer{}, account.Invalid("tool_id and tool_name must be text of at most %d bytes, and tool_id must not contain |.", maxUnknownNameBytes)
	}
	return offer{Tool: Tool{ID: cmp.Or(choice.ToolID, unknown), Name: choice.ToolName, ProviderID: unknown}}, nil
}

// queueAllowance lets a provider report a sale only of its own tool, and only with the agent's consent.
func (b *Billing) queueAllowance(ctx context.Context, batch *pgx.Batch, provider string, sale charge) error {
	if sale.tool.ProviderID != provider {
		return httpapi.Forbidden("A provider key meters only its own tools.")
	}
	if sale.consumer == provider {
		return nil
	}
	if _, err := stellar.ParseAddress(sale.consumer); err != nil {
		return errAllowance
	}
	var allowed bool
	if err := b.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM prepaid_allowances WHERE consumer = $1 AND provider = $2 AND remaining > 0)`,
		sale.consumer, provider).Scan(&allowed); err != nil {
		return err
	}
	if !allowed {
		return errAllowance
	}
	// The row is never deleted, so its constraint refuses any overspending.
	batch.Queue(`UPDATE prepaid_allowances SET remaining = remaining - $3 WHERE consumer = $1 AND provider = $2`, sale.consumer, provider, int64(sale.price))
	return nil
}

func (b *Billing) setAllowance(c *gin.Context, caller account.Caller) (any, error) {
	var request struct {
		Remaining *Cents `json:"remaining_cents"`
	}
	if _, err := account.Read(c, &request); err != nil {
		return nil, err
	}
	if request.Remaining == nil {
		return nil, account.Invalid("remaining_cents is required. Send 0 to end the allowance.")
	}
	provider, _ := stellar.ParseAddress(c.Param("provider_id")) // A malformed id names no provider.
	_, err := b.Pool.Exec(c.Request.Context(), `
		INSERT INTO prepaid_allowances VALUES ($1, $2, $3) ON CONFLICT (consumer, provider) DO UPDATE SET remaining = $3`,
		caller.Account, provider.String(), int64(*request.Remaining))
	if postgres.Violates(err, "prepaid_allowance_provider") {
		return nil, account.NotFound("No provider has this id.")
	}
	return gin.H{"provider_id": provider, "remaining_cents": request.Remaining}, err
}

// EndAllowances ends every allowance.
func EndAllowances(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := pool.Exec(ctx, `UPDATE prepaid_allowances SET remaining = 0`)
	return err
}
