package history

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
)

// maxPageBytes keeps a page under the 4 MiB that stock clients accept, with
// room for proofs and for the fields that repeat a record.
const maxPageBytes = 2 << 20

// A Reader reads the log. It needs no key, and it passes on whatever the
// database holds, damaged or not: judging that is the auditor's job.
type Reader struct{ pool *pgxpool.Pool }

// NewReader returns a reader of the log in the database.
func NewReader(pool *pgxpool.Pool) *Reader { return &Reader{pool: pool} }

// Head returns the latest checkpoint and the epochs declared up to it.
func (r *Reader) Head(ctx context.Context) (logformat.Head, error) {
	var (
		h       logformat.Head
		indexes []int64
		leaves  [][]byte
	)
	err := r.pool.QueryRow(ctx, `
		SELECT public_key, checkpoint,
			ARRAY(SELECT index FROM log_entries WHERE epoch_leaf IS NOT NULL ORDER BY index),
			ARRAY(SELECT epoch_leaf FROM log_entries WHERE epoch_leaf IS NOT NULL ORDER BY index)
		FROM log_head`).Scan(&h.Key, &h.Signed, &indexes, &leaves)
	if errors.Is(err, pgx.ErrNoRows) {
		return h, ErrNotStarted
	}
	if err != nil {
		return h, fmt.Errorf("read the log's head: %w", err)
	}
	for i, leaf := range leaves {
		h.Epochs = append(h.Epochs, logformat.Entry{Index: indexes[i], Hash: logformat.LeafHash(leaf), Declaration: validJSON(leaf)})
	}
	if h.Checkpoint, err = logformat.OpenCheckpoint(h.Signed, h.Key); err != nil {
		return h, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return h, nil
}

// Entries returns the entries from start up to end, or as many as fit a page.
func (r *Reader) Entries(ctx context.Context, start, end int64) ([]logformat.Entry, error) {
	// LIMIT keeps the lateral read an index lookup for each entry.
	rows, _ := r.pool.Query(ctx, `
		SELECT n, h.hash, e.epoch_leaf, v.record, v.content
		FROM generate_series($1::bigint, $2::bigint - 1) n
		LEFT JOIN log_hashes h ON h.level = 0 AND h.position = n AND h.position >= $1 AND h.position < $2
		LEFT JOIN log_entries e ON e.index = n AND e.index >= $1 AND e.index < $2
		LEFT JOIN LATERAL (
			SELECT record, content FROM public_versions WHERE listing_id = e.listing_id AND version = e.version LIMIT 1
		) v ON true
		ORDER BY n`, start, end)
	defer rows.Close()
	var entries []logformat.Entry
	for size := 0; size < maxPageBytes && rows.Next(); {
		var entry logformat.Entry
		var hash, declaration, record, content []byte
		if err := rows.Scan(&entry.Index, &hash, &declaration, &record, &content); err != nil {
			return nil, fmt.Errorf("read log entries: %w", err)
		}
		copy(entry.Hash[:], hash)
		entry.Declaration, entry.Body = validJSON(declaration), body(record, content)
		entries, size = append(entries, entry), size+len(record)+len(content)
	}
	if err := rows.Err(); err != nil {
		return nil, fmt.Errorf("read log entries: %w", err)
	}
	return entries, nil
}

// Latest returns the number of a listing's latest version, or bazaar.ErrNotFound.
// It asks the log as well, so that versions cut from the catalog show as a gap.
func (r *Reader) Latest(ctx context.Context, id uuid.UUID) (int, error) {
	var latest *int
	err := r.pool.QueryRow(ctx, `
		SELECT greatest(
			(SELECT version FROM listings WHERE id = $1),
			(SELECT version FROM log_entries WHERE listing_id = $1 ORDER BY version DESC LIMIT 1))`, id).Scan(&latest)
	if err != nil {
		return 0, fmt.Errorf("read the latest version of %s: %w", id, err)
	}
	if latest == nil {
		return 0, bazaar.ErrNotFound
	}
	return *latest, nil
}

// Versions returns a listing's versions from first through last, or as many as
// fit a page. It also returns the last number that the page covers.
func (r *Reader) Versions(ctx context.Context, id uuid.UUID, first, last int) (_ []logformat.Version, through int, _ error) {
	rows, _ := r.pool.Query(ctx, `
		SELECT v.version, v.record, v.content,
			(SELECT index FROM log_entries e WHERE (e.listing_id, e.version) = (v.listing_id, v.version))
		FROM public_versions v
		WHERE v.listing_id = $1 AND v.version BETWEEN $2::bigint AND $3::bigint
		ORDER BY v.version`, id, first, last)
	defer rows.Close()
	var versions []logformat.Version
	for size := 0; rows.Next(); {
		var number int
		var leaf, content []byte
		var index *int64
		if err := rows.Scan(&number, &leaf, &content, &index); err != nil {
			return nil, 0, fmt.Errorf("read versions of %s: %w", id, err)
		}
		if size >= maxPageBytes {
			return versions, number - 1, nil
		}
		record, _ := logformat.ParseRecord(leaf) // a garbled record is served for the auditor to name
		version := record.Describe(body(leaf, content))
		version.Version = number
		if index != nil {
			version.Log = &logformat.Inclusion{Index: *index}
		}
		versions, size = append(versions, version), size+2*len(leaf)+len(content)
	}
	if err := rows.Err(); err != nil {
		return nil, 0, fmt.Errorf("read versions of %s: %w", id, err)
	}
	return versions, last, nil
}

func body(record, content []byte) logformat.Body {
	return logformat.Body{Record: validJSON(record), Content: validJSON(content), ContentWithheld: record != nil && content == nil}
}

func validJSON(data jsontext.Value) jsontext.Value {
	if data == nil || !data.IsValid() {
		return nil
	}
	return data
}

// Root returns the hash of the tree of the first size entries.
func (r *Reader) Root(ctx context.Context, size int64) (logformat.Hash, error) {
	root, err := tlog.TreeHash(size, newTree(ctx, r.pool))
	return logformat.Hash(root), err
}

// ProveInclusion proves that each of the entries is in the tree of that size.
func (r *Reader) ProveInclusion(ctx context.Context, size int64, entries ...int64) ([][]logformat.Hash, error) {
	// A dry run learns which hashes the proofs need, so that one query gets them all.
	var needed []int64
	recorder := tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		needed = append(needed, indexes...)
		return make([]tlog.Hash, len(indexes)), nil
	})
	for _, entry := range entries {
		if _, err := tlog.ProveRecord(size, entry, recorder); err != nil {
			return nil, err
		}
	}
	tree := newTree(ctx, r.pool)
	if err := tree.fetch(needed); err != nil {
		return nil, err
	}
	proofs := make([][]logformat.Hash, len(entries))
	for i, entry := range entries {
		proof, err := tlog.ProveRecord(size, entry, tree)
		if err != nil {
			return nil, err
		}
		proofs[i] = logformat.Hashes[logformat.Hash](proof)
	}
	return proofs, nil
}

// ProveConsistency proves that the tree of size to begins with the tree of size from.
func (r *Reader) ProveConsistency(ctx context.Context, from, to int64) ([]logformat.Hash, error) {
	proof, err := tlog.ProveTree(to, from, newTree(ctx, r.pool))
	return logformat.Hashes[logformat.Hash](proof), err
}
