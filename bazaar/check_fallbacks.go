package bazaar

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar/rules"
)

const fallbacksPerCheck = 3

// A Probe is an unpaid request for a resource.
type Probe struct {
	URL     string
	Example rules.Example
}

func (p Probe) equal(other Probe) bool { return p.URL == other.URL && p.Example.Equal(other.Example) }

// A fallback is another probe to try if the listing's own does not confirm it. The listing's own comes from
// its first payment, so without fallbacks one buyer could keep a resource unlisted by paying with a bad path or example.
type fallback struct {
	Probe
	digest []byte
	tried  bool
}

func (tx *catalogTx) queueAddFallback(listing uuid.UUID, probe Probe) error {
	example, err := json.Marshal(probe.Example)
	digest := rules.Digest([]byte(probe.URL), example)
	tx.batch.Queue(`
		INSERT INTO listing_fallbacks (listing_id, digest, url, example, paid_at) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (listing_id, digest) DO UPDATE SET tried = false, paid_at = $5`, listing, digest, probe.URL, example, tx.now)
	return err
}

// loadFallbacks adds the listing's oldest fallbacks to the attempt, starting with those that were never tried.
func (tx *catalogTx) loadFallbacks(ctx context.Context, a *Attempt) error {
	// Two extra rows are read. One row may duplicate the listing's own probe, and the last shows whether any are left over.
	rows, _ := tx.Query(ctx, `SELECT digest, url, example, tried FROM listing_fallbacks WHERE listing_id = $1 ORDER BY tried, paid_at LIMIT $2`,
		a.Listing, fallbacksPerCheck+2)
	fallbacks, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (f fallback, err error) {
		err = row.Scan(&f.digest, &f.URL, asJSON(&f.Example), &f.tried)
		return f, err
	})
	for _, f := range fallbacks {
		switch {
		case f.equal(a.Probes[0]):
			a.duplicates = append(a.duplicates, f.digest)
		case len(a.fallbacks) < fallbacksPerCheck:
			a.Probes, a.fallbacks = append(a.Probes, f.Probe), append(a.fallbacks, f.digest)
		case !f.tried:
			a.moreFallbacks = true
		}
	}
	return err
}

// queueUpdateFallbacks deletes the fallbacks that are no longer needed, and requests another check if some were not tried.
func (tx *catalogTx) queueUpdateFallbacks(a *Attempt, e *entry, v verdict, results []ProbeResult) error {
	if v.owner != "" && e.verified() {
		tx.batch.Queue(`DELETE FROM listing_fallbacks WHERE listing_id = $1`, e.id)
		// A buyer may have chosen an example that stops working later, so the origin's own example is kept as a fallback.
		if declared := (Probe{URL: e.probe.URL, Example: v.Offer.Example}); !declared.equal(e.probe) {
			return tx.queueAddFallback(e.id, declared)
		}
		return nil
	}
	// While a confirmed listing's own URL is unreachable, choose ignores claimants. A fallback that
	// supports a claimant must then be kept, so that it can be considered once the outage ends.
	outage := results[0].unreachable() && !a.neverConfirmed
	done, kept := a.duplicates, [][]byte{}
	for i, result := range results[1:] {
		if outage || result.unreachable() {
			kept = append(kept, a.fallbacks[i])
		} else {
			done = append(done, a.fallbacks[i])
		}
	}
	if len(done)+len(kept) > 0 {
		tx.batch.Queue(`DELETE FROM listing_fallbacks WHERE listing_id = $1 AND digest = ANY ($2)`, e.id, done)
		tx.batch.Queue(`UPDATE listing_fallbacks SET tried = true WHERE listing_id = $1 AND digest = ANY ($2)`, e.id, kept)
	}
	if a.moreFallbacks || len(results) < len(a.Probes) {
		e.schedule.request(byPayment, tx.now)
	}
	return nil
}
