package facilitator

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/landing"
	"github.com/souk402/souk/internal/stellar"
	"github.com/souk402/souk/internal/stellarrpc"
)

// Restored says what AfterRestore found.
type Restored struct {
	// Withheld are the payments whose success may have been handed out since the
	// dump. From now on their copies are told that they have settled already.
	Withheld []Settlement
	// InFlight is how many had not landed yet, and so can still be collected.
	InFlight int
}

// AfterRestore makes a database from an older dump safe to serve from. Run it
// with every replica stopped; it needs no sponsor key and can be run again.
//
// A payment that the dump does not know needs nothing, since its nonce is spent
// or its authorization has expired, and so it fails simulation. Nor does one that
// was sent with an idempotency key, since only that key can collect it.
//
// It reads every settlement once. An index of the uncollected would spare that,
// and make each payment's collection rewrite all of the table's other indexes.
func AfterRestore(ctx context.Context, pool *pgxpool.Pool, rpc *stellarrpc.Client, on stellar.Network) (Restored, error) {
	n := &network{id: on.ID, pool: pool, finder: landing.NewFinder(rpc, on)}
	flights, err := n.loadFlights(ctx)
	if err != nil {
		return Restored{}, err
	}
	health, err := rpc.Health(ctx)
	if err != nil {
		return Restored{}, err
	}
	inFlight := []uuid.UUID{}
	for some := range slices.Chunk(flights, flightsPerCall) {
		sights, err := n.look(ctx, health.LatestLedger, some)
		if err != nil {
			return Restored{}, err
		}
		for i, f := range some {
			if f.pending && !sights[i].Spent && sights[i].Ledger < f.Expiration {
				inFlight = append(inFlight, f.id)
			}
		}
	}

	// Forgetting an idle channel's sequence number makes the service read it anew.
	rows, _ := pool.Query(ctx, `
		WITH forgotten AS (UPDATE channels SET sequence = NULL WHERE network = $1 AND settlement_id IS NULL)
		UPDATE settlements SET collected_at = now()
		WHERE network = $1 AND state <> 'failed' AND collected_at IS NULL AND collector IS NULL AND id <> ALL ($2) RETURNING id`, on.ID, inFlight)
	withheld, err := pgx.CollectRows(rows, pgx.RowTo[uuid.UUID])
	if err != nil {
		return Restored{}, fmt.Errorf("withhold successes: %w", err)
	}
	settlements, err := querySettlements(ctx, pool, `id = ANY ($1) ORDER BY id`, withheld)
	return Restored{Withheld: settlements, InFlight: len(inFlight)}, err
}
