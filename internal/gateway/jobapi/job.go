package jobapi

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/schemacheck"
)

// The headers that name a job and prove the right to it.
const (
	HeaderJobID    = "Idempotency-Key"
	HeaderJobToken = "Job-Token"
)

const tokenBytes = 32

// A Ticket is all that a buyer needs to reach a job. The token is a secret.
type Ticket struct {
	ID    string `json:"jobId"`
	Token string `json:"jobToken"`
}

// NewTicket returns a random job id and token.
func NewTicket() Ticket {
	var token [tokenBytes]byte
	rand.Read(token[:])
	return Ticket{ID: uuid.NewString(), Token: base64.RawURLEncoding.EncodeToString(token[:])}
}

// Valid reports whether the id is a lower-case UUID and the token 32 bytes in base64url.
func (t Ticket) Valid() bool {
	id, idErr := uuid.Parse(t.ID)
	token, tokenErr := base64.RawURLEncoding.DecodeString(t.Token)
	return idErr == nil && id.String() == t.ID && tokenErr == nil && len(token) == tokenBytes && len(t.Token) == base64.RawURLEncoding.EncodedLen(tokenBytes)
}

// TokenHash returns the hash that a provider stores in place of the token [J3].
func (t Ticket) TokenHash() []byte {
	sum := sha256.Sum256([]byte(t.Token))
	return sum[:]
}

// BindingHash identifies a request, however its input is spaced or ordered.
func BindingHash(service string, input jsontext.Value) ([]byte, error) {
	binding, err := json.Marshal(map[string]any{"service": service, "input": input})
	if err == nil {
		err = (*jsontext.Value)(&binding).Canonicalize()
	}
	if err != nil {
		return nil, fmt.Errorf("the input is not JSON: %w", err)
	}
	sum := sha256.Sum256(binding)
	return sum[:], nil
}

// A Status is the state of a job, as its buyer sees it.
type Status string

// The states of a job.
const (
	Queued           Status = "queued"
	Running          Status = "running"
	Succeeded        Status = "succeeded"
	Failed           Status = "failed"
	PaymentUncertain Status = "payment_uncertain"
)

// Final reports whether the job can no longer change [J12].
func (s Status) Final() bool { return s == Succeeded || s == Failed }

// ChargedUnknown is the value of [Job.Charged] while the payment is uncertain.
const ChargedUnknown = "unknown"

// A Job is the view that all three endpoints return.
type Job struct {
	ID        string         `json:"jobId"`
	Token     string         `json:"jobToken,omitempty"` // only when the provider chose it [J2]
	Service   string         `json:"service"`
	Status    Status         `json:"status"`
	Charge    Charge         `json:"charge"`
	Charged   any            `json:"charged"` // true, false or ChargedUnknown
	CreatedAt time.Time      `json:"createdAt"`
	UpdatedAt time.Time      `json:"updatedAt"`
	ExpiresAt time.Time      `json:"expiresAt,omitzero"`
	Output    jsontext.Value `json:"output,omitzero"`
	Error     *Problem       `json:"error,omitzero"`
	Payment   *Receipt       `json:"payment,omitzero"`
	Queue     *Place         `json:"queue,omitzero"`
}

// A Receipt is the provider's claim of what was paid. It proves nothing [J16].
type Receipt struct {
	Network     string    `json:"network"`
	Asset       string    `json:"asset"`
	Amount      string    `json:"amount"`
	PayTo       string    `json:"payTo"`
	Payer       string    `json:"payer"`
	Transaction string    `json:"transaction"`
	SettledAt   time.Time `json:"settledAt"`
}

// A Place is a job's position in its queue.
type Place struct {
	Position         int       `json:"position"` // 1 starts next
	EstimatedStartAt time.Time `json:"estimatedStartAt,omitzero"`
}

// Codes of a refused request.
const (
	CodeInvalidRequest       = "invalid_request"
	CodeInvalidInput         = "invalid_input"
	CodeServiceNotFound      = "service_not_found"
	CodeJobNotFound          = "job_not_found"
	CodeRequestInProgress    = "request_in_progress"
	CodePayloadTooLarge      = "payload_too_large"
	CodeIdempotencyKeyReused = "idempotency_key_reused"
	CodeRateLimited          = "rate_limited"
	CodeUnavailable          = "unavailable"
	// CodePaymentAlreadyUsed is the error of a 402, not a problem [P9].
	CodePaymentAlreadyUsed = "payment_already_used"
)

// Codes of a failed job.
const (
	CodeServiceFailed = "service_failed"
	CodeOutputInvalid = "output_invalid"
	CodeTimeout       = "timeout"
	CodePaymentFailed = "payment_failed"
)

// ProblemMediaType is the Content-Type of every error but a 402.
const ProblemMediaType = "application/problem+json"

// A Problem is an error in the form of RFC 9457. Programs must act on its code alone [E1].
type Problem struct {
	Type   string                `json:"type"`
	Title  string                `json:"title"`
	Status int                   `json:"status,omitzero"`
	Code   string                `json:"code"`
	Detail string                `json:"detail,omitempty"`
	Errors []schemacheck.Problem `json:"errors,omitempty"`
}

func (p *Problem) Error() string {
	parts := []string{strings.TrimSuffix(p.Code+": "+cmp.Or(p.Detail, p.Title), ": ")}
	for _, fault := range p.Errors {
		parts = append(parts, fault.String())
	}
	return strings.Join(parts, "; ")
}
