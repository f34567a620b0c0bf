package bazaar

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// A Result sums up an origin check.
type Result string

// The results of a check.
const (
	// Waiting means that no check has ended yet, or that a quota holds the listing back.
	Waiting   Result = "waiting"
	Confirmed Result = "confirmed"
	// Unreachable means that nothing was learned, for a reason that may pass.
	Unreachable Result = "unreachable"
	Refused     Result = "refused"
)

// A Check tells a seller what came of the last origin check, and when the next one is.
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
	// FirstCheck is of a new listing.
	FirstCheck Purpose = iota
	// Proposed follows a payment that told of a change, or paid someone else.
	Proposed
	// Routine is a retry or a six-hourly check.
	Routine
	// Requested is a recheck or a dry run, which anyone can ask for.
	Requested
)

// A Claim is one worker's right, for a minute, to check a listing.
type Claim struct {
	Listing uuid.UUID
	Network string
	Kind    Kind
	// Operation is the method, or the tool's name.
	Operation string
	Purpose   Purpose
	// Sender is who sent the payment that the listing is charged to.
	Sender x402.Sender
	// Probes are all to be sent. The first is the listing's own.
	Probes []Probe

	token uuid.UUID
	// leads names the rows that Probes[1:] came from, and twins those that repeat Probes[0].
	leads, twins [][]byte
	// moreLeads reports that others have never been tried.
	moreLeads bool
	first     bool
	owner     string
}

// A Finding is what came of one probe.
type Finding struct {
	// Check is Confirmed if there is an Offer, whoever it pays.
	Check Check
	Offer *Offer
	// Digest is of the payment demand as it was received, if there was one.
	Digest logformat.Hash
	// NeededExample reports that the resource demanded payment only when sent the probe's example.
	NeededExample bool
}

// ErrNoOrigin means that a listing cannot be checked: it is blocked, or is a tool under mcp://.
var ErrNoOrigin = errors.New("the listing has no origin that is checked")

// Recheck asks for a check, and for the facts, on behalf of anyone.
func (c *Catalog) Recheck(ctx context.Context, id uuid.UUID) error {
	return c.changeByID(ctx, id, func(e *entry, now time.Time) error {
		if e.check == nil || e.blocked {
			return ErrNoOrigin
		}
		e.schedule.ask(anyone, now)
		return nil
	})
}

// BeginCheck claims a listing's check. It returns nil if none is due, or another worker has it.
func (c *Catalog) BeginCheck(ctx context.Context, job CheckArgs) (*Claim, error) {
	var (
		claim *Claim
		leads []lead
	)
	err := c.lanes[job.Network].changes.do(ctx, &step{
		id:   job.Listing,
		read: func(batch *pgx.Batch) { queueReadLeads(batch, job.Listing, &leads) },
		decide: func(_ context.Context, r *round, e *entry) error {
			token := uuid.New()
			if claim = nil; !e.schedule.begin(token, r.now) {
				return nil
			}
			claim = &Claim{
				Listing: e.id, Network: e.network, Kind: e.kind, Operation: e.operation, Purpose: e.purpose(r.now), Sender: e.sender,
				Probes: []Probe{e.probe}, token: token, first: e.confirmedAt.IsZero(), owner: e.owner,
			}
			claim.addLeads(leads)
			return r.save(e)
		},
	})
	if err != nil {
		return nil, err
	}
	return claim, nil
}

func (e *entry) purpose(now time.Time) Purpose {
	switch s := e.schedule; {
	case e.check.CheckedAt.IsZero():
		return FirstCheck
	case s.asked == aPayment:
		return Proposed
	case s.onPlan(now):
		return Routine
	default:
		return Requested
	}
}

// Postpone gives a claim back without spending a retry.
func (c *Catalog) Postpone(ctx context.Context, claim *Claim, until time.Time) error {
	return c.lanes[claim.Network].changes.do(ctx, &step{id: claim.Listing, decide: func(_ context.Context, r *round, e *entry) error {
		if e.schedule.claim != claim.token {
			return nil
		}
		e.schedule.postpone(until)
		return r.save(e)
	}})
}

// FinishCheck applies the findings of the claim's first probes, of which there must be at least one.
// Probes beyond them are left for another check.
func (c *Catalog) FinishCheck(ctx context.Context, claim *Claim, findings []Finding) error {
	named := payees{}
	read := func(batch *pgx.Batch) { named.queueLoad(batch, claim.Listing, findings) }
	decide := func(ctx context.Context, r *round, e *entry) (err error) {
		if e.schedule.claim != claim.token {
			return nil
		}
		v, formerOwner := e.weigh(claim.Probes, findings, named), e.owner
		if v.owner != "" && claim.first {
			if v.heldUntil, err = r.mayConfirm(ctx, e, v.owner); err != nil {
				return err
			}
		}
		if err := e.apply(v, r.now); err != nil {
			return err
		}
		if err := claim.settleLeads(&r.batch, e, v, findings, r.now); err != nil {
			return err
		}
		e.schedule.end(r.now)
		if err := r.save(e); err != nil {
			return err
		}
		if e.owner != formerOwner {
			queueHandOver(&r.batch, e)
		}
		return nil
	}
	// A new block waits for admissions. It would miss a listing that was passing to its account in any other way.
	mayMove := slices.ContainsFunc(findings, func(f Finding) bool { return f.Offer != nil && !slices.Contains(f.Offer.owners(), claim.owner) })
	return c.lanes[claim.Network].changes.do(ctx, &step{id: claim.Listing, admits: claim.first || mayMove, read: read, decide: decide})
}
