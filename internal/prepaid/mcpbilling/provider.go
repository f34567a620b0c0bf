package mcpbilling

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/sdk/httpclient"
)

// How a provider's endpoint is spoken to.
const (
	ProtocolMCP     = "mcp"     // Streamable HTTP, with its handshake
	ProtocolJSONRPC = "jsonrpc" // one bare tools/call
)

const (
	maxTokenBytes    = 1000
	maxEndpointBytes = 2000
)

// Names and tokens travel in headers.
var (
	providerName  = regexp.MustCompile(`^[!-~]([ -~]{0,62}[!-~])?$`)
	upstreamToken = regexp.MustCompile(`^[!-~]*$`)
)

// UpstreamTokens holds each Provider's Token.
var UpstreamTokens = account.SealedColumn{Table: "prepaid_providers", OwnerColumn: "account", Column: "sealed_token"}

// A Provider is an account's server.
type Provider struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint_url"`
	Protocol string `json:"protocol,omitempty"`
	// Token is sent to the endpoint as a bearer token, so that it can refuse unpaid callers.
	Token        string `json:"upstream_token,omitempty"`
	DefaultPrice Cents  `json:"default_price_cents"`
	Active       *bool  `json:"active,omitzero"`
}

func (b *Billing) validateProvider(p Provider) error {
	endpoint, err := url.Parse(p.Endpoint)
	switch {
	case !providerName.MatchString(p.Name):
		return account.Invalid("name must be 1 to 64 printable ASCII characters.")
	case p.Protocol != ProtocolMCP && p.Protocol != ProtocolJSONRPC:
		return account.Invalid("protocol must be %q or %q.", ProtocolMCP, ProtocolJSONRPC)
	case len(p.Token) > maxTokenBytes || !upstreamToken.MatchString(p.Token):
		return account.Invalid("upstream_token must be at most %d ASCII characters, with no spaces.", maxTokenBytes)
	case p.DefaultPrice > maxCents:
		return account.Invalid("default_price_cents must be at most %s.", maxCents)
	case err != nil || endpoint.User != nil || len(p.Endpoint) > maxEndpointBytes || strings.ContainsRune(p.Endpoint, 0):
		return account.Invalid("endpoint_url must be a URL of at most %d bytes, with no user or password.", maxEndpointBytes)
	case !httpclient.IsSecure(endpoint):
		return account.Invalid("endpoint_url must start with https://.")
	}
	if err := b.policy.CheckHost(endpoint.Hostname()); err != nil {
		return account.Invalid("endpoint_url is refused: %v.", err)
	}
	return nil
}

func (b *Billing) putProvider(c *gin.Context, caller account.Caller) (any, error) {
	// A misspelt price must not make a tool free.
	p := Provider{Protocol: ProtocolMCP}
	if _, err := account.Read(c, &p, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	if err := b.validateProvider(p); err != nil {
		return nil, err
	}
	var sealed []byte
	if p.Token != "" {
		sealed = b.Keys.Seal(caller.Account, []byte(p.Token))
	}
	p.Token, p.Active = "", cmp.Or(p.Active, new(true))
	_, err := b.Pool.Exec(c.Request.Context(), `
		INSERT INTO prepaid_providers VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (account) DO UPDATE SET name = $2, endpoint = $3, protocol = $4, sealed_token = $5, default_price = $6, active = $7`,
		caller.Account, p.Name, p.Endpoint, p.Protocol, sealed, int64(p.DefaultPrice), p.Active)
	return struct {
		ID string `json:"provider_id"`
		Provider
	}{caller.Account, p}, err
}
