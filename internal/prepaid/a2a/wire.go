// Package a2a holds what the registry, the service and the caller of TheProtocol's A2A payment
// extension agree on: its messages, how a card states a price, and what counts as delivery.
package a2a

import (
	"regexp"
	"time"
)

// Names fixed by the extension.
const (
	ExtensionURI     = "https://theprotocol.cloud/extensions/v1/auth/a2a-payment"
	HeaderToken      = "X-Payment-Token"
	HeaderIssuer     = "X-Payment-Issuer"
	RegistryPath     = "/api/v1/a2a-payment"
	RegistryCardPath = "/.well-known/registry-card.json"
	AgentCardPath    = "/.well-known/agent-card.json"
)

// A Status is a stage in a token's life.
type Status string

// The stages. The last four are final.
const (
	Authorized Status = "authorized"
	Consumed   Status = "consumed"
	Settling   Status = "settling"
	Settled    Status = "settled"
	Released   Status = "released"
	Expired    Status = "expired"
	Failed     Status = "failed"
)

var (
	tokenPattern = regexp.MustCompile(`^apt_[0-9a-f]{64}$`)
	didPattern   = regexp.MustCompile(`^did:[a-z0-9]+:[A-Za-z0-9._:%-]+$`)
)

// IsDID reports whether text has the form of a decentralized identifier, and a plausible length.
func IsDID(text string) bool {
	return len(text) >= 10 && len(text) <= 256 && didPattern.MatchString(text)
}

// IsToken reports whether text has the form of a payment token.
func IsToken(text string) bool { return tokenPattern.MatchString(text) }

// AuthorizeRequest is the body of POST /authorize.
type AuthorizeRequest struct {
	Target     string `json:"target_agent_did"`
	Amount     string `json:"amount"`
	TTLSeconds *int   `json:"ttl_seconds,omitzero"`
	ContractID *int64 `json:"contract_id,omitzero"`
}

// Terms are the facts of a token that every answer repeats.
type Terms struct {
	TokenID  string `json:"token_id,omitempty"`
	Target   string `json:"target_agent_did,omitempty"`
	Amount   string `json:"amount,omitempty"`
	Currency string `json:"currency"`
}

// An Authorization answers POST /authorize.
type Authorization struct {
	Token string `json:"token"`
	Terms
	ExpiresAt    time.Time `json:"expires_at"`
	ContractID   *int64    `json:"contract_id"`
	Issuer       string    `json:"issuer"`
	IssuerHeader string    `json:"issuer_header"`
}

// VerifyRequest is the body of POST /verify.
type VerifyRequest struct {
	Token  string  `json:"token"`
	Target *string `json:"target_agent_did,omitzero"`
}

// A Verification answers POST /verify.
type Verification struct {
	Valid bool `json:"valid"`
	Terms
	Caller     string    `json:"caller_did,omitempty"`
	ContractID *int64    `json:"contract_id"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
	Status     Status    `json:"status,omitempty"`
	Error      string    `json:"error,omitempty"`
	// SettledAt is Souk's addition. The extension reports every token as expired once its time
	// is up, which would leave a service unable to learn that it was paid.
	SettledAt *time.Time `json:"settled_at,omitzero"`
}

// SettleRequest is the body of POST /settle, and with only its token, of POST /release.
type SettleRequest struct {
	Token   string `json:"token"`
	TaskID  string `json:"task_id,omitempty"`
	Success *bool  `json:"success,omitzero"`
}

// A Settlement answers POST /settle.
type Settlement struct {
	Terms
	Status      Status  `json:"status"`
	Transaction *string `json:"settlement_tx_id"`
	Caller      string  `json:"caller_did"`
}

// A TokenSummary is an item of GET /my-tokens.
type TokenSummary struct {
	Terms
	Status     Status     `json:"status"`
	ContractID *int64     `json:"contract_id"`
	CreatedAt  time.Time  `json:"created_at"`
	ExpiresAt  time.Time  `json:"expires_at"`
	SettledAt  *time.Time `json:"settled_at"`
}
