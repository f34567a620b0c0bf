package jobs

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/souk402/souk/internal/platform/retry"
)

var backgroundErrors = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "souk_background_errors_total",
	Help: "Failures of background work, by task.",
}, []string{"task"})

// Failed logs and counts a failure of background work that will be tried again.
// Work that was cut short by shutdown has not failed.
func Failed(ctx context.Context, task string, err error) {
	if err == nil || ctx.Err() == context.Canceled {
		return
	}
	backgroundErrors.WithLabelValues(task).Inc()
	slog.WarnContext(ctx, "background task failed", "task", task, "error", err)
}

// Repeat runs work on this replica, at once and then after each interval, until ctx ends. It reports failures under the task's name.
func Repeat(ctx context.Context, interval time.Duration, task string, work func(context.Context) error) {
	for ctx.Err() == nil {
		Failed(ctx, task, work(ctx))
		_ = retry.Sleep(ctx, interval)
	}
}

// finishTime outlasts a restart of Postgres.
const finishTime = 10 * time.Second

// Finish runs the write that ends a request, even if its caller has left. It tries again after an error,
// since the database may be why the request failed. It reports a lasting failure under the task's name.
func Finish(ctx context.Context, task string, write func(context.Context) error) {
	ctx = context.WithoutCancel(ctx)
	Failed(ctx, task, retry.Within(ctx, finishTime, write))
}

type failures struct{}

func (failures) HandleError(ctx context.Context, job *rivertype.JobRow, err error) *river.ErrorHandlerResult {
	Failed(ctx, job.Kind, err)
	return nil
}

func (failures) HandlePanic(ctx context.Context, job *rivertype.JobRow, value any, trace string) *river.ErrorHandlerResult {
	Failed(ctx, job.Kind, fmt.Errorf("panic: %v\n%s", value, trace))
	return nil
}

// warningsOnly drops River's routine reports.
type warningsOnly struct{ slog.Handler }

func (h warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.Handler.Enabled(ctx, level)
}
