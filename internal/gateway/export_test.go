package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// DropExpired runs the retention job as of some other time.
func DropExpired(ctx context.Context, pool *pgxpool.Pool, now time.Time) error {
	return store{pool: pool}.dropExpired(ctx, now)
}

// ServeHTTP answers for a gateway that is not serving.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) { g.route(w, r) }

// Tend makes one round of a gateway that is not serving.
func (g *Gateway) Tend(ctx context.Context) error { return g.tend(ctx) }
