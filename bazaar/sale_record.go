package bazaar

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/x402"
)

// catalogSale is the one way in which a sale changes the catalog. Calling it again for the
// same payment changes nothing, and returns the same outcome. After an error it may be retried.
func (c *Catalog) catalogSale(ctx context.Context, sale x402.Sale) (Outcome, error) {
	proposal, err := c.validator.Propose(ctx, sale)
	if problem, broken := errors.AsType[*Problem](err); broken {
		c.saveRefusal(ctx, sale, rejected(problem))
		return rejected(problem), nil
	} else if err != nil {
		return Outcome{}, err
	}

	s := proposedSale{Sale: sale, Proposal: proposal, identity: Identity(sale.Requirements.Network, proposal.Content, proposal.Owner)}
	var outcome Outcome
	err = c.transact(ctx, func(tx *catalogTx) (err error) {
		outcome, err = tx.applySale(ctx, s)
		return err
	})
	switch {
	case err != nil:
		return Outcome{}, fmt.Errorf("catalog payment %s: %w", sale.ID, err)
	case outcome.Status != statusRejected:
		outcome.Dropped = proposal.Dropped
	case outcome.ListingID == uuid.Nil:
		c.saveRefusal(ctx, sale, outcome)
	}
	return outcome, nil
}

// A proposedSale is a sale whose metadata passed every rule.
type proposedSale struct {
	x402.Sale
	rules.Proposal
	identity []byte
}

func (s proposedSale) network() string { return s.Requirements.Network }

func (s proposedSale) probe() Probe { return Probe{URL: s.Location.String(), Example: s.Example} }

// An earlierOutcome is what catalog_sales remembers of a payment that was already cataloged.
type earlierOutcome struct {
	Identity []byte
	Code     Code
	Listed   bool
}

// lockForSale locks the sale's listing, if it exists. It also returns the sale's earlier outcome, if any, and whether a block covers it.
func (tx *catalogTx) lockForSale(ctx context.Context, s proposedSale) (e *entry, earlier *earlierOutcome, blocked bool, err error) {
	// A new listing needs the admission lock, which must be taken first. Listings are never
	// deleted, so the sales of one that exists skip that lock, and wait only for each other.
	tx.batch.Queue(admissionLock+` WHERE NOT EXISTS (SELECT FROM listings WHERE identity = $2)`, s.network(), s.identity)
	e = tx.queueLock("identity", s.identity)
	tx.batch.Queue(`SELECT identity, code, listing_id IS NOT NULL AS listed FROM catalog_sales WHERE payment_id = $1`, s.ID).Query(func(rows pgx.Rows) (err error) {
		if rows.Next() {
			earlier, err = pgx.RowToAddrOfStructByName[earlierOutcome](rows)
		}
		return err
	})
	queueIsBlocked(&tx.batch, s.Location.Host, s.Owner, s.identity, &blocked)
	err = tx.flush(ctx)
	return e, earlier, blocked, err
}

func (tx *catalogTx) applySale(ctx context.Context, s proposedSale) (outcome Outcome, _ error) {
	e, earlier, blocked, err := tx.lockForSale(ctx, s)
	switch {
	case err != nil:
	case earlier != nil && bytes.Equal(earlier.Identity, s.identity):
		if outcome = outcomeOf(earlier.Code); earlier.Listed {
			outcome.ListingID, outcome.Version = e.id, e.version
		}
		return outcome, nil
	// Past saleRetention, the payment may have been cataloged and its row pruned.
	case earlier != nil || tx.now.Sub(s.SettledAt) > saleRetention:
		return outcomeOf(CodeSettlementReused), nil
	case blocked:
		// The outcome names no listing, even if there is one.
		outcome, e = outcomeOf(CodeBlocked), new(entry)
	case !e.exists():
		outcome, err = tx.createListing(ctx, s, e)
	case e.owner != s.Owner:
		outcome, err = outcomeOf(CodeOwnerConflict), tx.addClaimant(s, e)
	default:
		outcome, err = tx.countSale(s, e)
	}
	if err == nil && e.exists() {
		err = tx.moveToSenderWithMoreRoom(ctx, s, e)
		tx.save(e)
	}
	if err != nil {
		return Outcome{}, err
	}

	outcome.ListingID, outcome.Version = e.id, e.version
	tx.batch.Queue(`INSERT INTO catalog_sales (payment_id, identity, listing_id, code, settled_at) VALUES ($1, $2, $3, $4, $5)`,
		s.ID, s.identity, zeronull.UUID(e.id), outcome.Code, s.SettledAt)
	if len(e.newVersions) == 0 {
		// A listing's sales take turns at its lock, so they do not hold it while waiting for the disk.
		// If Postgres crashes and loses this commit, the sale's job catalogs it again.
		tx.batch.Queue(`SET LOCAL synchronous_commit = off`)
	}
	return outcome, nil
}

// createListing fills in the entry, unless a quota refuses it.
func (tx *catalogTx) createListing(ctx context.Context, s proposedSale, e *entry) (Outcome, error) {
	host := s.Location.Host
	state, problem, err := tx.admit(ctx, applicant{network: s.network(), host: host, owner: s.Owner, payer: s.Payer, sender: s.Sender, kind: s.Content.Kind})
	if err != nil {
		return Outcome{}, err
	}
	if problem != nil {
		return rejected(problem), nil
	}
	first, err := snapshot{owner: s.Owner, state: state, trust: Settled}.withContent(s.Content)
	if err != nil {
		return Outcome{}, err
	}

	*e = entry{
		id: uuid.New(), identity: s.identity, network: s.network(), kind: s.Content.Kind, resource: s.Content.Resource,
		operation: s.Content.Operation(), host: host, probe: s.probe(), firstPayer: s.Payer, sender: s.Sender, createdAt: tx.now,
	}
	e.count(s.SettledAt)
	outcome := outcomeOf(CodeCataloged)
	if state == Pending {
		e.expiresAt, outcome = tx.now.Add(unconfirmedLifetime), outcomeOf(CodeAwaitingOrigin)
	}
	if host != "" {
		e.check = &Check{Result: Waiting}
		e.schedule.request(byPayment, tx.now)
	}
	// An auditor looks for this very transfer on the network.
	paid := logformat.Settlement{
		Transaction: s.Transaction, Ledger: s.Ledger, Asset: s.Requirements.Asset, PayTo: s.Requirements.PayTo, Amount: s.Amount,
	}
	return outcome, e.makeVersion(first, CauseSettlement, logformat.Evidence{Settlement: &paid}, tx.now)
}

// countSale counts a payment to the listing's owner. It requests an origin
// check if the payment differs from the listing, or the listing is not verified.
func (tx *catalogTx) countSale(s proposedSale, e *entry) (Outcome, error) {
	e.count(s.SettledAt)
	var listed Content
	if err := asJSON(&listed).ScanBytes(e.content); err != nil {
		return Outcome{}, err
	}
	same, err := s.Matches(listed)
	if err != nil {
		return Outcome{}, err
	}
	outcome := outcomeOf(CodeRecorded)
	if !same && e.kind == HTTP {
		outcome = outcomeOf(CodeAwaitingOrigin)
	}
	if e.check == nil || same && e.verified() {
		return outcome, nil
	}
	return outcome, tx.requestCheck(s, e)
}

// requestCheck asks for an origin check on a sale's behalf. A verified listing is checked only with the probe that
// confirmed it. Any other listing may have an earlier buyer's bad path or example, so this sale's probe is tried too.
func (tx *catalogTx) requestCheck(s proposedSale, e *entry) error {
	e.schedule.request(byPayment, tx.now)
	if e.verified() || s.probe().equal(e.probe) {
		return nil
	}
	return tx.queueAddFallback(e.id, s.probe())
}
