package bazaar

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// record catalogs a sale, at most once however often it is called. An error means that no outcome was reached.
func (c *Catalog) record(ctx context.Context, sale x402.Sale, e echo) (Outcome, error) {
	p, err := c.propose(ctx, sale, e)
	if refusal, refused := errors.AsType[*Problem](err); refused {
		c.noteRefusal(ctx, sale.Requirements.Network, e, rejected(refusal))
		return rejected(refusal), nil
	} else if err != nil {
		return Outcome{}, err
	}

	r := recording{proposal: p, identity: Identity(p.network(), p.content, p.owner)}
	err = c.lanes[p.network()].sales.do(ctx, &step{identity: r.identity, admits: true, read: r.read, decide: r.decide})
	if err != nil {
		return Outcome{}, fmt.Errorf("catalog settlement %s: %w", sale.ID, err)
	}
	c.backstops.Remove(sale.ID)
	if r.result.Status != statusRejected {
		r.result.Dropped = p.droppedWith(p.extraKept)
	} else if r.result.ListingID == uuid.Nil {
		c.noteRefusal(ctx, p.network(), e, r.result)
	}
	if r.onlyCounted {
		c.repeats.Add(p.key(), &repeat{listing: r.result.ListingID, version: r.result.Version, header: r.result.header()})
	}
	return r.result, nil
}

// A recording is the step that catalogs one sale.
type recording struct {
	proposal
	identity []byte

	earlier *earlierSale
	blocked bool

	result Outcome
	// onlyCounted reports that the sale did nothing else, as will all like it until the next version.
	onlyCounted bool
}

// An earlierSale is what a transaction has already done to the catalog.
type earlierSale struct {
	identity []byte
	code     Code
	listed   bool
}

func (r *recording) read(batch *pgx.Batch) {
	r.earlier, r.onlyCounted = nil, false
	batch.Queue(`SELECT identity, code, listing_id IS NOT NULL FROM catalog_sales WHERE transaction = $1 AND network = $2`,
		r.sale.Transaction, r.network()).Query(func(rows pgx.Rows) error {
		if !rows.Next() {
			return rows.Err()
		}
		r.earlier = new(earlierSale)
		return rows.Scan(&r.earlier.identity, &r.earlier.code, &r.earlier.listed)
	})
	queueIsBlocked(batch, r.host, r.owner, r.identity, &r.blocked)
}

func (r *recording) decide(ctx context.Context, round *round, e *entry) (err error) {
	if job, ok := round.catalog.backstops.Peek(r.sale.ID); ok {
		round.needlessJobs = append(round.needlessJobs, job)
	}
	switch earlier := cmp.Or(round.sales[r.sale.Transaction], r.earlier); {
	case earlier != nil && bytes.Equal(earlier.identity, r.identity):
		if r.result = outcomeOf(earlier.code); earlier.listed {
			r.result.ListingID, r.result.Version = e.id, e.version
		}
		return nil
	// A sale that old can no longer be told from one that was cataloged and forgotten.
	case earlier != nil || round.now.Sub(r.sale.SettledAt) > saleRetention:
		r.result = outcomeOf(CodeSettlementReused)
		return nil
	case r.blocked:
		r.result, e = outcomeOf(CodeBlocked), new(entry)
	case e.version == 0:
		err = r.create(ctx, round, e)
	case e.owner != r.owner:
		err = errors.Join(r.contest(round, e), r.chargeLighterSender(ctx, round, e))
	default:
		err = errors.Join(r.count(round, e), r.chargeLighterSender(ctx, round, e))
	}
	if err != nil {
		return err
	}

	r.result.ListingID, r.result.Version = e.id, e.version
	round.sales[r.sale.Transaction] = &earlierSale{identity: r.identity, code: r.result.Code, listed: e.version > 0}
	round.batch.Queue(`INSERT INTO catalog_sales (network, transaction, identity, listing_id, code, settled_at) VALUES ($1, $2, $3, $4, $5, $6)`,
		r.network(), r.sale.Transaction, r.identity, zeronull.UUID(e.id), r.result.Code, r.sale.SettledAt)
	if e.version == 0 {
		return nil
	}
	return round.save(e)
}

func (r *recording) create(ctx context.Context, round *round, e *entry) error {
	lately, err := round.countRecent(ctx, r.proposal)
	if err != nil {
		return err
	}
	state, refusal := round.catalog.config.Quotas.admit(r.content.Kind, r.host != "", lately)
	if refusal != nil {
		r.result = rejected(refusal)
		return nil
	}

	content, now := r.content, round.now
	content.Accepts = []x402.Requirements{r.option}
	first, err := standing{owner: r.owner, state: state, trust: Settled}.withContent(content)
	if err != nil {
		return err
	}
	*e = entry{
		id: uuid.New(), network: r.network(), kind: content.Kind, resource: content.Resource, operation: content.Operation(),
		identity: r.identity, host: r.host, probe: r.probe, firstPayer: r.sale.Payer, sender: r.sale.Sender,
	}
	e.count(r.sale.SettledAt)
	r.result = outcomeOf(CodeCataloged)
	if state == Pending {
		e.expiresAt, r.result = now.Add(unconfirmedLifetime), outcomeOf(CodeAwaitingOrigin)
	}
	if e.host != "" {
		e.check = &Check{Result: Waiting}
		e.schedule.ask(aPayment, now)
	}
	paid := logformat.Settlement{
		Transaction: r.sale.Transaction, Ledger: r.sale.Ledger, Asset: r.option.Asset, PayTo: r.option.PayTo, Amount: r.option.Amount,
	}
	return e.makeVersion(first, CauseSettlement, logformat.Evidence{Settlement: &paid}, now)
}

// count notes a payment to the owner, and asks the origin if the payment tells of a change.
func (r *recording) count(round *round, e *entry) error {
	e.count(r.sale.SettledAt)
	var listed Content
	if err := decodeColumn(e.content, &listed); err != nil {
		return err
	}
	same, err := r.matches(listed)
	if err != nil {
		return err
	}
	if r.result = outcomeOf(CodeRecorded); !same && e.kind == HTTP {
		r.result = outcomeOf(CodeAwaitingOrigin)
	}
	if r.onlyCounted = e.check == nil || same && e.trusted(); r.onlyCounted {
		return nil
	}
	return r.askOrigin(round, e)
}

// askOrigin requests a check. A listing that its origin stands by is judged only
// where it was confirmed; any other may have been spoiled by an earlier buyer's
// path or example, so this sale's are tried too.
func (r *recording) askOrigin(round *round, e *entry) error {
	e.schedule.ask(aPayment, round.now)
	if e.trusted() || r.probe.equal(e.probe) {
		return nil
	}
	return queueLead(&round.batch, e.id, r.probe, round.now)
}
