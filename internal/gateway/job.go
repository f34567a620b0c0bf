package gateway

import (
	"bytes"
	"crypto/subtle"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/buyer"
)

// settling is a stage that the standard does not have. The job is calling /settle, and every
// earlier call was refused without the payment being sent.
const settling jobapi.Status = "settling"

// A job is a row of gateway_jobs.
type job struct {
	ID          string
	Service     string
	Charge      jobapi.Charge
	BindingHash []byte
	TokenHash   []byte
	TokenOwed   bool // the gateway made the token, and has not sent it in a 202
	Stage       jobapi.Status
	Runner      int64 // 0 for the request that claimed it, or else a River job's id

	Network     string
	Payer       string
	Nonce       int64
	SinceLedger uint32
	SettleKey   string    // the secret Idempotency-Key that is sent to the facilitator
	APIKeyHash  []byte    // see Gateway.apiKeyHash; nil once the job has run under a second API key
	WorkBy      time.Time // work that ends later would leave no time to settle
	Transaction string    // only a hint until SettledAt is set
	SettledAt   *time.Time

	Payment    []byte // an x402.Payload without metadata, with the service's own terms
	Input      []byte
	Output     []byte // only its first chunk
	OutputSize int

	ErrorCode   string
	ErrorDetail string
	CreatedAt   time.Time
	UpdatedAt   time.Time
	ExpiresAt   time.Time

	decoded       *buyer.Payment // from Payment and SinceLedger
	unsavedOutput []byte         // the whole output, until it is stored
}

// paymentUnsent reports whether no call of the gateway's can have sent the payment to the network.
func (j *job) paymentUnsent() bool { return j.SettledAt == nil && j.Stage != jobapi.PaymentUncertain }

// needsSlot reports whether the job's work has yet to be done.
func (j *job) needsSlot() bool {
	return j.Stage == jobapi.Queued || j.Stage == jobapi.Running || j.Charge == jobapi.Upfront && !j.Stage.Final()
}

func (j *job) touch(retention time.Duration) {
	j.UpdatedAt = time.Now()
	j.ExpiresAt = j.UpdatedAt.Add(retention)
}

func (j *job) expired(now time.Time) bool {
	return j.Stage.Final() && (now.After(j.ExpiresAt) || j.Payment == nil)
}

func (j *job) matchesToken(ticket jobapi.Ticket) bool {
	return subtle.ConstantTimeCompare(j.TokenHash, ticket.TokenHash()) == 1 // [J3]
}

// worked records a valid output. Only a paid job succeeds.
func (j *job) worked(output []byte) {
	// The chunk is a copy, or a slow settlement or download would keep the whole output in memory.
	j.Output, j.OutputSize = bytes.Clone(output[:min(len(output), chunkSize)]), len(output)
	j.unsavedOutput, j.Input, j.Stage = output, nil, settling
	if j.SettledAt != nil {
		j.Stage = jobapi.Succeeded
	}
}

func (j *job) paid(transaction string, now time.Time) {
	j.Transaction, j.SettledAt, j.Stage = transaction, &now, jobapi.Queued
	if j.Charge == jobapi.OnSuccess {
		j.Stage = jobapi.Succeeded
	}
}

func (j *job) fail(code, detail string) {
	j.Stage, j.ErrorCode, j.ErrorDetail, j.Output = jobapi.Failed, code, detail, nil
}

// A jobView is a job as its buyer may see it. Its Output is only the first chunk.
type jobView struct {
	*jobapi.Job
	outputSize int
	wait       time.Duration // until the job is likely to change
}

func (j *job) view(withOutput bool) *jobView {
	stamp := func(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
	view := &jobView{wait: time.Second, Job: &jobapi.Job{
		ID: j.ID, Service: j.Service, Status: j.Stage, Charge: j.Charge, Charged: j.SettledAt != nil,
		CreatedAt: stamp(j.CreatedAt), UpdatedAt: stamp(j.UpdatedAt), ExpiresAt: stamp(j.ExpiresAt),
	}}
	switch {
	case j.Stage == settling && j.Charge == jobapi.OnSuccess:
		view.Status = jobapi.Running
	case j.Stage == settling, j.Stage == jobapi.PaymentUncertain:
		view.Status, view.Charged = jobapi.PaymentUncertain, jobapi.ChargedUnknown
	case j.Stage == jobapi.Failed:
		view.Error = problem(j.ErrorCode, j.ErrorDetail).Problem
	case j.Stage == jobapi.Succeeded && withOutput: // and in no other stage [J14]
		view.Output, view.outputSize = j.Output, j.OutputSize
	}
	if terms := j.decoded.Payload.Accepted; j.SettledAt != nil {
		view.Payment = &jobapi.Receipt{
			Network: terms.Network, Asset: terms.Asset, Amount: terms.Amount, PayTo: terms.PayTo,
			Payer: j.Payer, Transaction: j.Transaction, SettledAt: stamp(*j.SettledAt),
		}
	}
	return view
}
