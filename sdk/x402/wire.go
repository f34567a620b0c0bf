// Package x402 holds the wire types of the x402 v2 protocol.
//
// It knows nothing of Stellar. Whatever a buyer merely echoes stays raw JSON,
// so that bad metadata cannot stop a payment from being read.
package x402

import (
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

const (
	// Version is the protocol version that Souk speaks.
	Version = 2
	// SchemeExact pays a fixed amount in one transfer.
	SchemeExact = "exact"
	// SchemeUpto pays what the seller charges, up to a ceiling. Package upto has its Stellar form.
	SchemeUpto = "upto"
	// SchemeBatch pays each call with a voucher on a payment channel. Package channel has its Stellar form.
	SchemeBatch = "batch-settlement"
)

// Requirements is one way to pay for a resource.
type Requirements struct {
	Scheme            string         `json:"scheme"`
	Network           string         `json:"network"`
	Asset             string         `json:"asset"`
	PayTo             string         `json:"payTo"`
	Amount            string         `json:"amount"` // in the asset's base units
	MaxTimeoutSeconds int            `json:"maxTimeoutSeconds"`
	Extra             jsontext.Value `json:"extra,omitzero"`
}

// SponsoredFees returns the Extra that a Stellar buyer demands before signing.
func SponsoredFees() jsontext.Value { return jsontext.Value(`{"areFeesSponsored":true}`) }

// Resource describes what is being sold.
type Resource struct {
	URL         string   `json:"url"`
	Description string   `json:"description,omitempty"`
	MimeType    string   `json:"mimeType,omitempty"`
	ServiceName string   `json:"serviceName,omitempty"`
	Tags        []string `json:"tags,omitempty"`
	IconURL     string   `json:"iconUrl,omitempty"`
}

// PaymentRequired is a seller's demand for payment, sent with status 402.
type PaymentRequired struct {
	Version    int            `json:"x402Version"`
	Error      string         `json:"error,omitempty"`
	Resource   Resource       `json:"resource"`
	Accepts    []Requirements `json:"accepts"`
	Extensions jsontext.Value `json:"extensions,omitzero"`

	// Source is what this was read from, if anything. A payment echoes that.
	Source *Demand `json:"-"`
}

// Payload is a buyer's payment.
type Payload struct {
	Version    int            `json:"x402Version"`
	Accepted   Requirements   `json:"accepted"`
	Payload    jsontext.Value `json:"payload"` // each scheme has its own form
	Resource   jsontext.Value `json:"resource,omitzero"`
	Extensions jsontext.Value `json:"extensions,omitzero"`
}

// TransactionPayload returns the payload of a scheme, such as exact, in which the buyer sends a transaction envelope in base64.
func TransactionPayload(envelope string) jsontext.Value {
	payload, _ := json.Marshal(map[string]string{"transaction": envelope}, Lenient) // A string always encodes.
	return payload
}

// Transaction returns the envelope of a [TransactionPayload], or "" if the payload has none.
func (p Payload) Transaction() string {
	var payload struct {
		Transaction string `json:"transaction"`
	}
	_ = json.Unmarshal(p.Payload, &payload, Lenient) // Any other form has none.
	return payload.Transaction
}

// Request is the body of POST /verify and POST /settle.
type Request struct {
	Version      int          `json:"x402Version"`
	Payload      Payload      `json:"paymentPayload"`
	Requirements Requirements `json:"paymentRequirements"`

	// Served travels beside the body of POST /settle, as [HeaderServed]. Make it with [Served.Header].
	Served string `json:"-"`
}

// VerifyResponse says whether a payment would settle.
type VerifyResponse struct {
	IsValid        bool   `json:"isValid"`
	InvalidReason  string `json:"invalidReason,omitempty"`
	InvalidMessage string `json:"invalidMessage,omitempty"`
	Payer          string `json:"payer,omitempty"`
	// Extra is the scheme's own. Under upto, expiresInSeconds is how long the authorization is sure to last.
	Extra jsontext.Value `json:"extra,omitzero"`
}

// SettleResponse says what became of a payment. Stock clients need
// Transaction and Network even when they are empty.
type SettleResponse struct {
	Success      bool   `json:"success"`
	ErrorReason  string `json:"errorReason,omitempty"`
	ErrorMessage string `json:"errorMessage,omitempty"`
	Payer        string `json:"payer,omitempty"`
	Transaction  string `json:"transaction"`
	Network      string `json:"network"`
	// Amount is what was charged, in base units, under a scheme that lets that differ from the price.
	Amount string `json:"amount,omitempty"`
	// Extra is what the scheme adds, such as the state of a payment channel.
	Extra jsontext.Value `json:"extra,omitzero"`
}

// Supported is the body of GET /supported.
type Supported struct {
	Kinds      []Kind              `json:"kinds"`
	Extensions []string            `json:"extensions"`
	Signers    map[string][]string `json:"signers"`
}

// A Kind is a scheme on a network that a facilitator settles.
type Kind struct {
	Version int            `json:"x402Version"`
	Scheme  string         `json:"scheme"`
	Network string         `json:"network"`
	Extra   jsontext.Value `json:"extra,omitzero"`
}

// A Sale is a payment as the rest of Souk learns of it. Before settlement it
// has no ID, Transaction, Ledger, SettledAt or Sender.
type Sale struct {
	ID           uuid.UUID
	Transaction  string
	Ledger       uint32
	SettledAt    time.Time
	Sender       Sender
	Payer        string
	Amount       string // what is paid, which a scheme may let be less than the terms' amount
	Requirements Requirements

	// Echoed by the buyer, and untrusted.
	Version    int
	Resource   jsontext.Value
	Extensions jsontext.Value
}

// A Sender is who asked for a settlement: "key:" and the id of an API key, or else a client's address.
// Unlike a payer or a payee, it cannot be created for free.
type Sender string

// Keyed reports whether the sender showed an API key.
func (s Sender) Keyed() bool { return strings.HasPrefix(string(s), "key:") }
