package bazaar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

const (
	previewWait = 250 * time.Millisecond
	recordWait  = 2 * time.Second
	// backstopDelay is how long the durable job leaves a sale to the request that settled it.
	backstopDelay = 30 * time.Second
	busyValidator = 5 * time.Second
)

var saleRetries = []time.Duration{10 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour}

// Preview returns the EXTENSION-RESPONSES header for a valid payment, or "" if
// it has no bazaar extension. It never touches the database.
func (c *Catalog) Preview(ctx context.Context, sale x402.Sale) string {
	e, ok := readEcho(sale.Resource, sale.Extensions)
	if !ok {
		return ""
	}
	p, err := c.recall(sale, e)
	if errors.Is(err, errNotJudged) {
		ctx, cancel := context.WithTimeout(ctx, previewWait)
		defer cancel()
		p, err = c.propose(ctx, sale, e)
	}
	switch refusal, refused := errors.AsType[*Problem](err); {
	case refused:
		return rejected(refusal).header()
	case err != nil:
		return outcomeOf(CodeAwaitingSettlement).header()
	case p.extraKept:
		return p.preview
	default:
		return p.outcome(CodeAwaitingSettlement, false).header()
	}
}

// Enqueue makes sure that the sales are cataloged once tx, which records their success, commits.
// It stores none of the buyers' text and waits for no lock, so it cannot fail or delay a payment.
func (c *Catalog) Enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error {
	var (
		repeats []repeatSale
		others  []x402.Sale
	)
	for _, sale := range sales {
		e, ok := readEcho(sale.Resource, sale.Extensions)
		if !ok {
			continue
		}
		p, err := c.recall(sale, e)
		if _, refused := errors.AsType[*Problem](err); refused {
			continue
		}
		if err == nil {
			if known, ok := c.repeats.Get(p.key()); ok {
				repeats = append(repeats, repeatSale{sale, known})
				continue
			}
		}
		others = append(others, sale)
	}
	outdated, err := c.noteRepeats(ctx, tx, repeats)
	if err != nil {
		return err
	}
	return c.enqueueBackstops(ctx, tx, append(others, outdated...))
}

func (c *Catalog) enqueueBackstops(ctx context.Context, tx pgx.Tx, sales []x402.Sale) error {
	if len(sales) == 0 {
		return nil
	}
	backstops := make([]river.InsertManyParams, len(sales))
	for i, sale := range sales {
		opts := queued("catalog", sale.Requirements.Network)
		opts.ScheduledAt, opts.MaxAttempts = c.Now().Add(backstopDelay), len(saleRetries)+1
		backstops[i] = river.InsertManyParams{Args: saleArgs{Settlement: sale.ID}, InsertOpts: opts}
	}
	inserted, err := c.jobs.InsertManyTx(ctx, tx, backstops)
	if err != nil {
		return fmt.Errorf("enqueue cataloging: %w", err)
	}
	for _, result := range inserted {
		// River does not promise its results in order, and deleting another sale's job could lose that sale.
		var args saleArgs
		if json.Unmarshal(result.Job.EncodedArgs, &args) == nil {
			c.backstops.Add(args.Settlement, result.Job.ID)
		}
	}
	return nil
}

// Record catalogs a settled sale and returns its EXTENSION-RESPONSES header, or ""
// if it has no bazaar extension. Work that outlasts the wait goes on in the background.
func (c *Catalog) Record(ctx context.Context, sale x402.Sale) string {
	if header, ok := c.noted.Peek(sale.ID); ok {
		c.noted.Remove(sale.ID)
		ctx, cancel := context.WithTimeout(ctx, recordWait)
		defer cancel()
		jobs.Failed(ctx, "catalog_tally", c.tally(ctx))
		outcomes.WithLabelValues(string(CodeRecorded)).Inc()
		return header
	}
	e, ok := readEcho(sale.Resource, sale.Extensions)
	if !ok {
		return ""
	}
	done := make(chan Outcome, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backstopDelay)
		defer cancel()
		done <- c.recordInline(ctx, sale, e)
	}()
	outcome := outcomeOf(CodeInProgress)
	select {
	case outcome = <-done:
	case <-time.After(recordWait):
	case <-ctx.Done():
	}
	outcomes.WithLabelValues(string(outcome.Code)).Inc()
	return outcome.header()
}

func (c *Catalog) recordInline(ctx context.Context, sale x402.Sale, e echo) (outcome Outcome) {
	// Nothing above this goroutine would catch a panic, and metadata must never stop payments.
	defer func() {
		if cause := recover(); cause != nil {
			slog.ErrorContext(ctx, "cataloging panicked", "settlement", sale.ID, "panic", cause)
			outcome = outcomeOf(CodeUnavailable)
		}
	}()
	outcome, err := c.record(ctx, sale, e)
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
	Settlement uuid.UUID `json:"settlement"`
}

func (saleArgs) Kind() string { return "catalog_sale" }

// A SaleLoader reads a settled payment by its id.
type SaleLoader func(ctx context.Context, id uuid.UUID) (x402.Sale, error)

// A saleWorker catalogs a sale whose own request did not: the process died, the
// store or the validator was busy, or the payment landed with nobody waiting.
type saleWorker struct {
	river.WorkerDefaults[saleArgs]
	catalog *Catalog
	load    SaleLoader
}

func (w *saleWorker) Work(ctx context.Context, job *river.Job[saleArgs]) error {
	sale, err := w.load(ctx, job.Args.Settlement)
	if err != nil {
		return fmt.Errorf("load settlement %s: %w", job.Args.Settlement, err)
	}
	e, _ := readEcho(sale.Resource, sale.Extensions)
	if _, err = w.catalog.record(ctx, sale, e); errors.Is(err, schemacheck.ErrBusy) {
		return river.JobSnooze(busyValidator)
	}
	return err
}

func (w *saleWorker) NextRetry(job *river.Job[saleArgs]) time.Time {
	return time.Now().Add(saleRetries[min(max(job.Attempt, 1), len(saleRetries))-1])
}
