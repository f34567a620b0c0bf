package access

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
)

const (
	shownDays = 31
	keptDays  = 400
)

type usageRow struct {
	Day           string `json:"day"`
	Network       string `json:"network"`
	Operation     string `json:"operation"`
	Outcome       string `json:"outcome"`
	Asset         string `json:"asset"`
	Requests      int64  `json:"requests"`
	SettledAmount string `json:"settledAmount"`
}

// Routes serves a key's own usage.
func (m *Meter) Routes(r gin.IRouter) { r.GET("/usage", m.serveUsage) }

func (m *Meter) serveUsage(c *gin.Context) {
	caller := CallerOf(c)
	if !caller.Keyed() {
		httpapi.Fail(c, errNoKey)
		return
	}
	rows, _ := m.pool.Query(c.Request.Context(), `
		SELECT to_char(day, 'YYYY-MM-DD'), network, operation, outcome, asset, requests, settled_amount::text
		FROM usage_days WHERE subject = $1 AND day > (now() AT TIME ZONE 'UTC')::date - $2::integer
		ORDER BY day DESC, network, operation, outcome, asset`, caller.Subject, shownDays)
	usage, err := pgx.CollectRows(rows, pgx.RowToStructByPos[usageRow])
	if err != nil {
		httpapi.Fail(c, fmt.Errorf("read usage: %w", err))
		return
	}
	c.Header("Cache-Control", "no-store")
	httpapi.JSON(c, http.StatusOK, gin.H{
		"subject": caller.Subject, "days": shownDays, "usage": usage,
		// Souk charges nothing; the field is there for clients of facilitators that do.
		"serviceFee": gin.H{"perSettlementUsd": "0", "accruedUsd": "0"},
	})
}

// Register schedules the removal of old usage and rate windows, and of self-service keys that were revoked unused.
func (m *Meter) Register(plan *jobs.Plan) { plan.Every(10*time.Minute, "access_retention", m.prune) }

func (m *Meter) prune(ctx context.Context) error {
	_, err := m.pool.Exec(ctx, `
		WITH windows AS (DELETE FROM rate_windows WHERE minute < now() - interval '2 minutes'),
		unused AS (
		    DELETE FROM api_keys WHERE owner IS NOT NULL AND revoked_at < now() - interval '1 day'
		    AND NOT EXISTS (SELECT FROM usage_days WHERE subject = name))
		DELETE FROM usage_days WHERE day < current_date - $1::integer`, keptDays)
	return err
}
