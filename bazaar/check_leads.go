package bazaar

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

const leadsPerCheck = 3

// A Probe is an unpaid request for a resource.
type Probe struct {
	URL     string
	Example Example
}

func (p Probe) equal(other Probe) bool { return p.URL == other.URL && p.Example.Equal(other.Example) }

// A lead is another request that might confirm a listing. Without leads, the
// first buyer could keep a resource out for good by paying with a bad path or example.
type lead struct {
	Probe
	digest []byte
	tried  bool
}

func queueLead(batch *pgx.Batch, listing uuid.UUID, probe Probe, now time.Time) error {
	example, err := json.Marshal(probe.Example)
	digest := digestOf([]byte(probe.URL), example)
	batch.Queue(`
		INSERT INTO listing_leads (listing_id, digest, url, example, paid_at) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (listing_id, digest) DO UPDATE SET tried = false, paid_at = $5`, listing, digest[:], probe.URL, example, now)
	return err
}

func queueReadLeads(batch *pgx.Batch, listing uuid.UUID, leads *[]lead) {
	// One more may be a twin, and one more tells whether any are left.
	batch.Queue(`SELECT digest, url, example, tried FROM listing_leads WHERE listing_id = $1 ORDER BY tried, paid_at LIMIT $2`,
		listing, leadsPerCheck+2).Query(func(rows pgx.Rows) (err error) {
		*leads, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (l lead, err error) {
			var example []byte
			if err := row.Scan(&l.digest, &l.URL, &example, &l.tried); err != nil {
				return l, err
			}
			err = decodeColumn(example, &l.Example)
			return l, err
		})
		return err
	})
}

func (claim *Claim) addLeads(leads []lead) {
	for _, l := range leads {
		switch {
		case l.equal(claim.Probes[0]):
			claim.twins = append(claim.twins, l.digest)
		case len(claim.leads) < leadsPerCheck:
			claim.Probes, claim.leads = append(claim.Probes, l.Probe), append(claim.leads, l.digest)
		case !l.tried:
			claim.moreLeads = true
		}
	}
}

// settleLeads forgets the leads that have had their answer.
func (claim *Claim) settleLeads(batch *pgx.Batch, e *entry, v verdict, findings []Finding, now time.Time) error {
	if v.owner != "" && e.trusted() {
		batch.Queue(`DELETE FROM listing_leads WHERE listing_id = $1`, e.id)
		// A buyer's example may have been chosen to stop working, so the origin's own stands behind it.
		if declared := (Probe{URL: e.probe.URL, Example: v.Offer.Example}); !declared.equal(e.probe) {
			return queueLead(batch, e.id, declared, now)
		}
		return nil
	}
	done, open := claim.twins, [][]byte{}
	for i, finding := range findings[1:] {
		// While the listing's own URL is silent, no lead has been weighed for a rival.
		if finding.Check.Result == Unreachable || findings[0].Check.Result == Unreachable && !claim.first {
			open = append(open, claim.leads[i])
		} else {
			done = append(done, claim.leads[i])
		}
	}
	if len(done)+len(open) > 0 {
		batch.Queue(`DELETE FROM listing_leads WHERE listing_id = $1 AND digest = ANY ($2)`, e.id, done)
		batch.Queue(`UPDATE listing_leads SET tried = true WHERE listing_id = $1 AND digest = ANY ($2)`, e.id, open)
	}
	if claim.moreLeads || len(findings) < len(claim.Probes) {
		e.schedule.again = aPayment
	}
	return nil
}
