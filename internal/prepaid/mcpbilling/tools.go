package mcpbilling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/account"
)

const (
	maxToolsPerProvider = 1000
	maxDescriptionBytes = 1000
)

// A tool's name travels in headers.
var toolName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

// toolSettings are what a provider says of a tool.
type toolSettings struct {
	Description string `json:"description,omitempty"`
	// UpstreamName is the server's own name for the tool, if another provider holds that one here.
	UpstreamName string `json:"upstream_name,omitempty"`
	Price        *Cents `json:"price_cents_override,omitzero"`
	Active       *bool  `json:"active,omitzero"`
}

// A Tool is what consumers see of one.
type Tool struct {
	ID          string `json:"tool_id"`
	Name        string `json:"tool_name"`
	Description string `json:"description"`
	Price       Cents  `json:"price_cents"`
	ProviderID  string `json:"provider_id"`
	Provider    string `json:"provider"`
}

const toolColumns = `t.id::text, t.name, t.description, coalesce(t.price, p.default_price), p.account, p.name`

func (b *Billing) putTool(c *gin.Context, caller account.Caller) (any, error) {
	var settings toolSettings
	if _, err := account.Read(c, &settings, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	ctx, name := c.Request.Context(), c.Param("tool_name")
	upstreamName := cmp.Or(settings.UpstreamName, name)
	switch {
	case b.Blocked.Has(caller.Account):
		return nil, errBlocked
	case !toolName.MatchString(name) || !toolName.MatchString(upstreamName):
		return nil, account.Invalid("A tool's name must be 1 to 128 letters, digits, dots, hyphens and underscores.")
	case len(settings.Description) > maxDescriptionBytes || strings.ContainsRune(settings.Description, 0):
		return nil, account.Invalid("description must be text of at most %d bytes.", maxDescriptionBytes)
	case settings.Price != nil && *settings.Price > maxCents:
		return nil, account.Invalid("price_cents_override must be at most %s.", maxCents)
	}

	var others int
	err := b.Pool.QueryRow(ctx, `
		SELECT (SELECT count(*) FROM prepaid_tools WHERE provider = $1 AND name <> $2) FROM prepaid_providers WHERE account = $1`,
		caller.Account, name).Scan(&others)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, account.NotFound("Register the provider first, with PUT " + Path + "/provider.")
	case err != nil:
		return nil, err
	case others >= maxToolsPerProvider:
		return nil, &httpapi.Error{Status: http.StatusConflict, Code: account.CodeLimitReached, Reason: fmt.Sprintf("A provider may have %d tools.", maxToolsPerProvider)}
	}

	// A name never changes hands, or callers who use it would start paying a stranger.
	rows, _ := b.Pool.Query(ctx, `
		WITH t AS (
			INSERT INTO prepaid_tools AS old VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (name) DO UPDATE SET upstream_name = $4, description = $5, price = $6, active = $7 WHERE old.provider = $2
			RETURNING *
		) SELECT `+toolColumns+` FROM t JOIN prepaid_providers p ON p.account = t.provider`,
		uuid.New(), caller.Account, name, upstreamName, settings.Description, (*int64)(settings.Price), cmp.Or(settings.Active, new(true)))
	tool, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[Tool])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, &httpapi.Error{
			Status: http.StatusConflict, Code: CodeToolNameTaken,
			Reason: "Another provider has a tool of this name. Choose another, and set upstream_name to your server's name for it.",
		}
	}
	return tool, err
}

func (b *Billing) listTools(c *gin.Context, _ account.Caller) (any, error) {
	limit, err := account.Limit(c)
	if err != nil {
		return nil, err
	}
	after := c.Query("after")
	if after != "" && !toolName.MatchString(after) {
		return nil, account.Invalid("after must be a tool's name.")
	}
	rows, _ := b.Pool.Query(c.Request.Context(), `
		SELECT `+toolColumns+` FROM prepaid_tools t JOIN prepaid_providers p ON p.account = t.provider
		WHERE t.active AND p.active AND t.name > $1 AND p.account <> ALL ($3) ORDER BY t.name LIMIT $2`, after, limit, b.Blocked.Accounts())
	tools, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Tool])
	return gin.H{"tools": tools}, err
}

// A toolChoice names a tool. The id wins when both are given.
type toolChoice struct {
	ToolID   string `json:"tool_id,omitempty"`
	ToolName string `json:"tool_name,omitempty"`
}

// An offer is a tool with the way to call it.
type offer struct {
	Tool
	upstreamName, endpoint, protocol string
	sealedToken                      []byte
}

var (
	errNoChoice = account.Invalid("Give tool_id or tool_name.")
	errNoTool   = account.NotFound("No active tool has this id or name.")
	errBlocked  = httpapi.Forbidden("The operator has blocked the tool's provider.")
)

func (b *Billing) findOffer(ctx context.Context, choice toolChoice) (o offer, err error) {
	const query = `
		SELECT ` + toolColumns + `, t.upstream_name, p.endpoint, p.protocol, p.sealed_token, p.active
		FROM prepaid_tools t JOIN prepaid_providers p ON p.account = t.provider WHERE t.active AND `
	var row pgx.Row
	switch id, err := uuid.Parse(choice.ToolID); {
	case choice == toolChoice{}:
		return o, errNoChoice
	case err == nil:
		row = b.Pool.QueryRow(ctx, query+`t.id = $1`, id)
	case choice.ToolID == "" && toolName.MatchString(choice.ToolName):
		row = b.Pool.QueryRow(ctx, query+`t.name = $1`, choice.ToolName)
	default:
		return o, errNoTool
	}
	var active bool
	err = row.Scan(
		&o.ID, &o.Name, &o.Description, &o.Price, &o.ProviderID, &o.Provider, &o.upstreamName, &o.endpoint, &o.protocol, &o.sealedToken, &active)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return o, errNoTool
	case err == nil && b.Blocked.Has(o.ProviderID):
		return o, errBlocked
	case err == nil && !active:
		return o, &httpapi.Error{Status: http.StatusServiceUnavailable, Code: CodeUnavailable, Reason: "The tool's provider is not active."}
	}
	return o, err
}

// priceFor returns what the tool costs a consumer. A provider's own tools are free to it.
func (o offer) priceFor(consumer string) Cents {
	if consumer == o.ProviderID {
		return 0
	}
	return o.Price
}
