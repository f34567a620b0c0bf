package gateway

import (
	"bytes"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/buyer"
)

// settling is a stage of our own beside the standard's states: a call to
// settle may be under way, and no earlier one can have sent the payment.
const settling jobapi.Status = "settling"

// A job is a row of gateway_jobs.
type job struct {
	ID          string
	Service     string
	Charge      jobapi.Charge
	BindingHash []byte
	TokenHash   []byte
	TokenOwed   bool // we made the token, and have sent no 202 with it
	Stage       jobapi.Status
	Runner      int64 // 0 for the request that claimed it, or else a River job's id

	Network     string
	Payer       string
	Nonce       int64
	SinceLedger uint32
	SettleKey   string // our own secret Idempotency-Key for the facilitator
	APIKeyHash  []byte // of our API key there; nil once the job has been run under another
	WorkBy      time.Time
	Transaction string // only a hint until SettledAt is set
	SettledAt   *time.Time

	Payment    []byte // an x402.Payload without metadata, whose Accepted is ours
	Input      []byte
	Output     []byte // only its first chunk, in a job that was read for its buyer
	OutputSize int

	ErrorCode   string
	ErrorDetail string
	CreatedAt   time.Time
	UpdatedAt   time.Time
	ExpiresAt   time.Time

	decoded *buyer.Payment
}

func (j *job) payment() (*buyer.Payment, error) {
	if j.decoded == nil {
		payment := &buyer.Payment{Since: j.SinceLedger}
		if err := json.Unmarshal(j.Payment, &payment.Payload); err != nil {
			return nil, fmt.Errorf("read the payment of job %s: %w", j.ID, err)
		}
		j.decoded = payment
	}
	return j.decoded, nil
}

// recoverable reports whether nothing is lost if the write of this stage is.
// Until a job is settling nobody has paid, and from that stage, which is flushed,
// the facilitator or the chain says again that they have. What cannot be had
// again is an output, or the reason for a failure.
func (j *job) recoverable() bool {
	return j.Stage == jobapi.Queued || j.Stage == jobapi.Running || j.Stage == jobapi.Succeeded && j.Charge == jobapi.OnSuccess
}

// uncommitted reports whether the payment has yet to be offered for settlement.
func (j *job) uncommitted() bool {
	return j.Charge == jobapi.OnSuccess && (j.Stage == jobapi.Queued || j.Stage == jobapi.Running)
}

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

// worked records a valid output. Only a paid job succeeds.
func (j *job) worked(output []byte) {
	j.Output, j.OutputSize, j.Stage = output, len(output), settling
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

func (j *job) view(withOutput bool) (*jobView, error) {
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
		// A copy, or a slow buyer would keep all of the output in memory.
		view.Output, view.outputSize = bytes.Clone(j.Output[:min(len(j.Output), chunkSize)]), j.OutputSize
	}
	if j.SettledAt == nil {
		return view, nil
	}
	payment, err := j.payment()
	if err != nil {
		return nil, err
	}
	terms := payment.Payload.Accepted
	view.Payment = &jobapi.Receipt{
		Network: terms.Network, Asset: terms.Asset, Amount: terms.Amount, PayTo: terms.PayTo,
		Payer: j.Payer, Transaction: j.Transaction, SettledAt: stamp(*j.SettledAt),
	}
	return view, nil
}
