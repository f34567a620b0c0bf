package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Why a database that answers cannot be used.
var (
	ErrDiskFull        = errors.New("its disk is full")
	ErrReadOnly        = errors.New("it refuses writes")
	ErrOlderSchema     = errors.New("an earlier version of Souk made this database, so run that version, or upgrade as the changelog says and run `souk migrate`")
	ErrNewerSchema     = errors.New("a later version of Souk has migrated this database, so run that version or restore a backup from before the upgrade")
	ErrTransactionMode = errors.New("it leads to a pooler in transaction mode, and Souk needs session mode or the server's own address")
)

const diskFull = "53100"

// CheckWritable returns ErrDiskFull or ErrReadOnly if the database could not store a payment.
//
// A small write proves nothing, because it can fit in a page that the full disk already holds. So this makes
// the server write about 250 KB to a temporary file beside the tables, which takes no lock and leaves nothing behind.
func CheckWritable(ctx context.Context, pool *pgxpool.Pool) error {
	var readOnly bool
	var batch pgx.Batch
	batch.Queue(`SELECT set_config('work_mem', '64kB', true), set_config('temp_tablespaces', '', true)`)
	batch.Queue(`SELECT current_setting('transaction_read_only')::boolean, count(*) FROM generate_series(1, 18000)`).
		QueryRow(func(row pgx.Row) error { return row.Scan(&readOnly, nil) })
	err := pool.SendBatch(ctx, &batch).Close()
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.Code == diskFull {
		return ErrDiskFull
	}
	if err == nil && readOnly {
		return ErrReadOnly
	}
	return err
}

// checkSessions returns ErrTransactionMode unless each of two connections keeps a server process to itself.
// A pooler in transaction mode either gives both connections the same process, or rotates one connection through several.
func checkSessions(ctx context.Context, first, second *pgx.Conn) error {
	owners := map[uint32]*pgx.Conn{}
	for _, conn := range []*pgx.Conn{first, first, second, second, first, second} {
		var process uint32
		if err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&process); err != nil {
			return fmt.Errorf("look for a pooler: %w", err)
		}
		if owner := owners[process]; owner != nil && owner != conn {
			return ErrTransactionMode
		}
		owners[process] = conn
	}
	if len(owners) > 2 {
		return ErrTransactionMode
	}
	return nil
}
