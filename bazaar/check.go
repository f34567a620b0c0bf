package bazaar

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/x402"
)

// A Result sums up an origin check.
type Result string

// The results of a check.
const (
	// Waiting means that no check has ended yet, or that a quota holds the listing back.
	Waiting   Result = "waiting"
	Confirmed Result = "confirmed"
	// Unreachable means a failure that may be temporary, and is retried.
	Unreachable Result = "unreachable"
	Refused     Result = "refused"
)

// A Check tells a seller the result of the last origin check, and when the next one is.
type Check struct {
	Result Result `json:"result"`
	Problem
	// URL is what was requested, and Status the HTTP status of the answer.
	URL    string `json:"url,omitzero"`
	Status int    `json:"status,omitzero"`
	// Dropped names the optional fields of the 402 that were left out.
	Dropped []string `json:"dropped,omitempty"`
	// Warnings do not keep the resource from being listed, but may keep buyers from paying.
	Warnings    []Problem `json:"warnings,omitempty"`
	CheckedAt   time.Time `json:"checkedAt,omitzero"`
	NextAttempt time.Time `json:"nextAttempt,omitzero"`
	// Queued reports that another check has been asked for, and has not ended yet.
	Queued bool `json:"queued,omitzero"`
}

// A Purpose says why an origin is asked, and so which part of its host's budget the request may use.
type Purpose int

// The purposes of a check.
const (
	// FirstCheck is the first check of a new listing.
	FirstCheck Purpose = iota
	// Proposed follows a payment that differed from the listing, or paid another account.
	Proposed
	// Routine is a retry or a six-hourly check.
	Routine
	// Requested is a recheck or a dry run, which anyone can ask for.
	Requested
)

// An Attempt is an origin check that a worker has begun.
type Attempt struct {
	CheckArgs
	Kind Kind
	// Operation is the method, or the tool's name.
	Operation string
	Purpose   Purpose
	// Sender is the API key or client address whose share of the quotas the listing uses.
	Sender x402.Sender
	// Probes are the requests to send: the listing's own, and then its fallbacks.
	Probes []Probe

	// fallbacks holds the keys of the stored rows behind Probes[1:]. duplicates holds the keys of rows that equal Probes[0].
	fallbacks, duplicates [][]byte
	// moreFallbacks reports that the listing has untried fallbacks beyond those.
	moreFallbacks bool

	requestedBy    requester
	neverConfirmed bool
	owner          string
}

// A ProbeResult is what an origin answered to one probe.
type ProbeResult struct {
	// Check is Confirmed if there is an Offer, whoever it pays.
	Check Check
	Offer *rules.Offer
	// Digest is the hash of the payment demand as it was received, if there was one.
	Digest logformat.Hash
	// NeededExample reports that the resource demanded payment only when sent the probe's example.
	NeededExample bool
}

func (r ProbeResult) unreachable() bool { return r.Check.Result == Unreachable }

var errNoOrigin = &httpapi.Error{Status: http.StatusConflict, Code: CodeNotCheckable,
	Reason: "The listing is blocked, or is a tool under mcp://, which names no server to ask."}

// Recheck requests a check of a listing, and a new reading of its facts. Anyone may ask. A refusal is an *httpapi.Error.
func (c *Catalog) Recheck(ctx context.Context, id uuid.UUID) error {
	return c.update(ctx, id, func(e *entry, now time.Time) error {
		if e.check == nil || e.blocked {
			return errNoOrigin
		}
		e.schedule.request(byAnyone, now)
		return nil
	})
}

// updateForCheck is update for the worker of a check. It does nothing if that check has already ended or was cancelled.
func (tx *catalogTx) updateForCheck(ctx context.Context, job CheckArgs, change func(*entry) error) error {
	return tx.update(ctx, job.Listing, func(e *entry, _ time.Time) error {
		if e.schedule.number != job.Number || e.schedule.dueAt.IsZero() {
			return nil
		}
		return change(e)
	})
}

// BeginCheck returns what the job's worker must send, or nil if the job is out of date.
func (c *Catalog) BeginCheck(ctx context.Context, job CheckArgs) (*Attempt, error) {
	var attempt *Attempt
	err := c.transact(ctx, func(tx *catalogTx) error {
		return tx.updateForCheck(ctx, job, func(e *entry) error {
			// This check answers all the requests so far.
			e.schedule.requestedAgainBy = byNobody
			attempt = &Attempt{
				CheckArgs: job, Kind: e.kind, Operation: e.operation, Purpose: e.purpose(tx.now), Sender: e.sender, Probes: []Probe{e.probe},
				requestedBy: e.schedule.requestedBy, neverConfirmed: e.confirmedAt.IsZero(), owner: e.owner,
			}
			return tx.loadFallbacks(ctx, attempt)
		})
	})
	if err != nil {
		return nil, err
	}
	return attempt, nil
}

func (e *entry) purpose(now time.Time) Purpose {
	switch s := e.schedule; {
	case e.check.CheckedAt.IsZero():
		return FirstCheck
	case s.requestedBy == byPayment:
		return Proposed
	case s.plannedCheckDue(now):
		return Routine
	default:
		return Requested
	}
}

// PostponeCheck ends an attempt that could not be sent, without using up a retry.
func (c *Catalog) PostponeCheck(ctx context.Context, a *Attempt, until time.Time) error {
	return c.transact(ctx, func(tx *catalogTx) error {
		return tx.updateForCheck(ctx, a.CheckArgs, func(e *entry) error {
			e.schedule.postpone(until)
			return nil
		})
	})
}

// FinishCheck applies the results of the attempt's probes, in their order. There must be
// at least one result. If there are fewer results than probes, another check sends the rest.
func (c *Catalog) FinishCheck(ctx context.Context, a *Attempt, results []ProbeResult) error {
	mayTransfer := slices.ContainsFunc(results, func(r ProbeResult) bool { return r.Offer != nil && !slices.Contains(r.Offer.Owners(), a.owner) })
	return c.transact(ctx, func(tx *catalogTx) error {
		// A first confirmation counts against the quotas. A transfer needs the lock
		// too, or a block of the new owner that is being added now would miss this listing.
		if a.neverConfirmed || mayTransfer {
			tx.batch.Queue(admissionLock, a.Network)
		}
		return tx.updateForCheck(ctx, a.CheckArgs, func(e *entry) error { return tx.applyResults(ctx, a, e, results) })
	})
}

func (tx *catalogTx) applyResults(ctx context.Context, a *Attempt, e *entry, results []ProbeResult) error {
	payees, err := loadPayees(ctx, tx, e.id, results)
	if err != nil {
		return err
	}
	v, formerOwner := e.choose(a.Probes, results, payees), e.owner
	if v.owner != "" && a.neverConfirmed {
		if v.quotaFullUntil, err = tx.quotaFullUntil(ctx, e, v.owner); err != nil {
			return err
		}
	}
	if err := e.apply(v, a.requestedBy, tx.now); err != nil {
		return err
	}
	if e.owner != formerOwner {
		if err := tx.resetForNewOwner(ctx, e); err != nil {
			return err
		}
	}
	if err := tx.queueUpdateFallbacks(a, e, v, results); err != nil {
		return err
	}
	e.schedule.end(tx.now)
	return nil
}
