// Package doctor examines what a replica depends on, and says what to do about each fault.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/terminal"
)

// maxClockSkew is about one ledger interval. It matters because replicas compare their own deadlines with times in the database.
const maxClockSkew = 5 * time.Second

// An examination is one run of the doctor.
type examination struct {
	Findings
	settings *app.Settings
	chains   []app.Chain
	pool     *pgxpool.Pool
	restored bool
}

// Examine checks what a replica with these settings would use. If restored is set, it first makes
// a database that was restored from a backup safe to serve from. An error means that it could not finish.
func Examine(ctx context.Context, settings *app.Settings, restored bool) (Findings, error) {
	chains, err := settings.Served()
	if err != nil {
		return nil, err
	}
	if _, err := settings.PoolSizes(); err != nil {
		return nil, err
	}
	migrate := postgres.MigrateIfEmpty
	if restored {
		migrate = postgres.Migrate // No replica is running, and the backup may be an earlier version's.
	}
	db, err := settings.OpenDatabase(ctx, migrate)
	if err != nil {
		return nil, err
	}
	defer db.Close()

	e := &examination{settings: settings, chains: chains, pool: db.Pool, restored: restored}
	if restored {
		if err := e.afterRestore(ctx); err != nil {
			return nil, err
		}
	}
	writable, err := e.examineDatabase(ctx)
	if err == nil && writable {
		err = e.examineFailover(ctx)
	}
	if err = errors.Join(err, e.examineLog(ctx)); err != nil {
		return nil, err
	}
	for _, chain := range chains {
		if e.examineRPC(ctx, chain) && settings.Has(app.RoleFacilitator) {
			if err := e.examineSponsor(ctx, chain); err != nil {
				return nil, err
			}
		}
	}
	return e.Findings, nil
}

// A Finding is one thing examined. Advice is empty when all is well.
type Finding struct {
	Check  string `json:"check"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

// Findings are a report.
type Findings []Finding

// Add records what was seen, and the advice if there is any.
func (f *Findings) Add(check, detail, advice string) {
	*f = append(*f, Finding{check, detail, advice})
}

// Healthy reports whether nothing needs attention.
func (f Findings) Healthy() bool {
	return !slices.ContainsFunc(f, func(found Finding) bool { return found.Advice != "" })
}

// Print writes a line for each finding, and its advice below.
func (f Findings) Print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, found := range f {
		if found.Advice == "" {
			fmt.Fprintf(table, "ok   %s\t%s\n", found.Check, terminal.Text(found.Detail))
		} else {
			fmt.Fprintf(table, "FIX  %s\t%s\n\t%s\n", found.Check, terminal.Text(found.Detail), found.Advice)
		}
	}
	_ = table.Flush()
}

func adviseIf(wrong bool, advice string) string {
	if wrong {
		return advice
	}
	return ""
}
