package history

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"
)

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// tree gives tlog the stored hashes, fetching each at most once.
type tree struct {
	ctx   context.Context // tlog passes none
	db    querier
	known map[int64]tlog.Hash
}

func newTree(ctx context.Context, db querier) *tree {
	return &tree{ctx: ctx, db: db, known: map[int64]tlog.Hash{}}
}

func (t *tree) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	if err := t.fetch(indexes); err != nil {
		return nil, err
	}
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		var ok bool
		if hashes[i], ok = t.known[index]; !ok {
			return nil, fmt.Errorf("%w: a hash is missing", ErrDamaged)
		}
	}
	return hashes, nil
}

func (t *tree) fetch(indexes []int64) error {
	var levels []int
	var positions []int64
	for _, index := range indexes {
		if _, ok := t.known[index]; !ok {
			level, position := tlog.SplitStoredHashIndex(index)
			levels, positions = append(levels, level), append(positions, position)
		}
	}
	if len(levels) == 0 {
		return nil
	}
	// The subquery makes each hash one index lookup, whatever the statistics say.
	rows, _ := t.db.Query(t.ctx, `
		SELECT level, position, (SELECT hash FROM log_hashes h WHERE (h.level, h.position) = (w.level, w.position))
		FROM (SELECT DISTINCT * FROM unnest($1::smallint[], $2::bigint[])) w (level, position)`, levels, positions)
	var level int
	var position int64
	var hash []byte
	_, err := pgx.ForEachRow(rows, []any{&level, &position, &hash}, func() error {
		if hash != nil {
			t.known[tlog.StoredHashIndex(level, position)] = tlog.Hash(hash)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("read the stored tree: %w", err)
	}
	return nil
}
