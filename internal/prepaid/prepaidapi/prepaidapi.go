// Package prepaidapi holds what the prepaid service and its clients agree on: the messages
// of the account, deposit and withdrawal routes, and how amounts are written.
package prepaidapi

import (
	"time"

	"github.com/google/uuid"
)

// Path is the prefix of the routes that belong to neither A2A nor MCP billing.
const Path = "/api/v1/prepaid"

// Terms say what balances are kept in, and by whom.
type Terms struct {
	Network    string `json:"network"`
	Asset      string `json:"asset"`
	Currency   string `json:"currency"`
	Treasury   string `json:"treasury"`
	SigningKey string `json:"signing_key"` // signs challenges
}

// A Summary is an account's balance. Amounts are decimals.
type Summary struct {
	Account   string `json:"account"`
	DID       string `json:"did"`
	Currency  string `json:"currency"`
	Available string `json:"available"`
	Held      string `json:"held"`
}

// A Key is an API key. Its secret is shown once, and only its digest is stored.
type Key struct {
	ID        uuid.UUID `json:"id"`
	Kind      string    `json:"kind"`
	CreatedAt time.Time `json:"created_at"`
	Secret    string    `json:"key,omitempty" db:"-"`
}

// A Deposit is a settled payment to the treasury. It is credited a moment after it lands.
type Deposit struct {
	Account     string `json:"account"`
	Amount      string `json:"amount"`
	Currency    string `json:"currency"`
	Transaction string `json:"transaction"`
}

// The statuses of a withdrawal.
const (
	Pending  = "pending"
	Paid     = "paid"
	Refunded = "refunded"
)

// A Withdrawal pays part of a balance to the account's own address, and to no other.
type Withdrawal struct {
	ID          uuid.UUID `json:"id"`
	Amount      string    `json:"amount"`
	Currency    string    `json:"currency"`
	Status      string    `json:"status"`
	Transaction string    `json:"transaction,omitempty"`
	Refusal     string    `json:"refusal,omitempty"` // the facilitator's latest, until it is paid
	CreatedAt   time.Time `json:"created_at"`
}
