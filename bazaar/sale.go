package bazaar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

const (
	previewTimeout = 250 * time.Millisecond
	recordTimeout  = 2 * time.Second
	// saleJobDelay is how long a sale's job waits, so that the request that settled the sale can catalog it first.
	saleJobDelay = 30 * time.Second
	// BusyValidatorDelay is how long to wait before retrying after schemacheck.ErrBusy.
	BusyValidatorDelay = 5 * time.Second
)

var saleRetries = []time.Duration{10 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour}

// Preview returns the EXTENSION-RESPONSES header for a valid payment, or "" if
// it has no bazaar extension. It never touches the database.
func (c *Catalog) Preview(ctx context.Context, sale x402.Sale) string {
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	proposal, err := c.validator.Propose(ctx, sale)
	if errors.Is(err, rules.ErrNoExtension) {
		return ""
	}
	if problem, broken := errors.AsType[*Problem](err); broken {
		return rejected(problem).header()
	}
	// If validation did not finish in time, it is done when the payment settles.
	outcome := outcomeOf(CodeAwaitingSettlement)
	outcome.Dropped = proposal.Dropped
	return outcome.header()
}

// Enqueue inserts a job for each sale in tx, the transaction that records their success. A job
// holds only the payment's id and waits for no lock, so it cannot fail or delay the payment.
func (c *Catalog) Enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error {
	var saleJobs []river.InsertManyParams
	for _, sale := range sales {
		if !rules.HasExtension(sale) {
			continue
		}
		options := &river.InsertOpts{Queue: queueName("catalog", sale.Requirements.Network), MaxAttempts: len(saleRetries) + 1}
		// Instant payments arrive here when they are redeemed, and no request waits for that.
		if !x402.IsInstant(sale.Requirements.Scheme) {
			options.ScheduledAt = c.Now().Add(saleJobDelay)
		}
		saleJobs = append(saleJobs, river.InsertManyParams{Args: saleArgs{Payment: sale.ID}, InsertOpts: options})
	}
	if len(saleJobs) == 0 {
		return nil
	}
	if _, err := c.jobs.InsertManyTx(ctx, tx, saleJobs); err != nil {
		return fmt.Errorf("enqueue cataloging: %w", err)
	}
	return nil
}

// Record catalogs a settled sale and returns its EXTENSION-RESPONSES header, or "" if it has no
// bazaar extension. After recordTimeout it answers "in progress", and the work goes on in the background.
func (c *Catalog) Record(ctx context.Context, sale x402.Sale) string {
	if !rules.HasExtension(sale) {
		return ""
	}
	done := make(chan Outcome, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saleJobDelay)
		defer cancel()
		done <- c.tryCatalogSale(ctx, sale)
	}()
	outcome := outcomeOf(CodeInProgress)
	select {
	case outcome = <-done:
	case <-time.After(recordTimeout):
	case <-ctx.Done():
	}
	outcomes.WithLabelValues(string(outcome.Code)).Inc()
	return outcome.header()
}

// tryCatalogSale turns a failure into an outcome for the seller. The sale's job will try again.
func (c *Catalog) tryCatalogSale(ctx context.Context, sale x402.Sale) (outcome Outcome) {
	// This runs in a goroutine of its own, where a panic would end the process and stop payments.
	defer func() {
		if cause := recover(); cause != nil {
			slog.ErrorContext(ctx, "cataloging panicked", "payment", sale.ID, "panic", cause)
			outcome = outcomeOf(CodeUnavailable)
		}
	}()
	outcome, err := c.catalogSale(ctx, sale)
	switch {
	case errors.Is(err, schemacheck.ErrBusy):
		return outcomeOf(CodeInProgress)
	case err != nil:
		jobs.Failed(ctx, saleArgs{}.Kind(), err)
		return outcomeOf(CodeUnavailable)
	}
	return outcome
}

type saleArgs struct {
	Payment uuid.UUID `json:"settlement"`
}

func (saleArgs) Kind() string { return "catalog_sale" }

// A SaleLoader reads a settled payment by its id.
type SaleLoader func(ctx context.Context, id uuid.UUID) (x402.Sale, error)

// A saleWorker catalogs a sale if Record did not: because the process died, the
// database or the validator was busy, or no request was waiting when the payment landed.
type saleWorker struct {
	river.WorkerDefaults[saleArgs]
	catalog *Catalog
	load    SaleLoader
}

func (w *saleWorker) Work(ctx context.Context, job *river.Job[saleArgs]) error {
	done, err := w.catalog.pool.Exec(ctx, `SELECT FROM catalog_sales WHERE payment_id = $1`, job.Args.Payment)
	if err != nil || done.RowsAffected() > 0 {
		return err
	}
	sale, err := w.load(ctx, job.Args.Payment)
	if err != nil {
		return fmt.Errorf("load payment %s: %w", job.Args.Payment, err)
	}
	switch _, err = w.catalog.catalogSale(ctx, sale); {
	case errors.Is(err, schemacheck.ErrBusy):
		return river.JobSnooze(BusyValidatorDelay)
	case errors.Is(err, rules.ErrNoExtension):
		return nil // The job is so late that the payment's metadata has been erased.
	}
	return err
}

func (w *saleWorker) NextRetry(job *river.Job[saleArgs]) time.Time {
	return time.Now().Add(saleRetries[min(max(job.Attempt, 1), len(saleRetries))-1])
}
