package history

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/souk402/souk/bazaar/logformat"
)

// databaseIDSQL identifies the cluster, the table that holds the log, and the latest loss of commits. It is stored in
// log_head.home, and changes after a restore or a lossy failover, when signed entries may be missing from the tables.
const databaseIDSQL = `concat_ws('/', (SELECT system_identifier FROM pg_control_system()), 'log_head'::regclass::oid,
	(SELECT nullif(extract(epoch FROM lost_at), 0) FROM database_state))`

// ErrNotStarted means that no worker has opened the log yet.
var ErrNotStarted = errors.New("the history log has not been started; a replica with the worker role starts it")

// ErrDamaged means that the log's tables were changed by something other than a Sequencer.
var ErrDamaged = errors.New("the stored log is not the one that was signed")

// head is the log's row.
type head struct {
	logformat.Checkpoint
	identity
	signed string
	// restored reports that the database has been restored, or has lost commits, since it was signed.
	restored bool
}

// start signs the empty log, unless there is a log already.
func start(ctx context.Context, pool *pgxpool.Pool, keys Keyring) error {
	if _, err := readHead(ctx, pool, ""); !errors.Is(err, ErrNotStarted) {
		return err
	}
	key, err := keys.newKey()
	if err != nil {
		return err
	}
	signed, err := logformat.Checkpoint{Epoch: 1, Root: logformat.Digest(nil)}.Sign(key)
	if err != nil {
		return err
	}
	_, err = pool.Exec(ctx, `INSERT INTO log_head (public_key, key_salt, checkpoint, home) VALUES ($1, $2, $3, `+databaseIDSQL+`) ON CONFLICT DO NOTHING`,
		key.publicKey, key.salt, signed)
	return err
}

func lockHead(ctx context.Context, tx pgx.Tx) (*head, error) { return readHead(ctx, tx, "FOR UPDATE") }

func readHead(ctx context.Context, db querier, lock string) (*head, error) {
	var h head
	err := db.QueryRow(ctx, `SELECT public_key, key_salt, checkpoint, home <> `+databaseIDSQL+` FROM log_head `+lock).
		Scan(&h.publicKey, &h.salt, &h.signed, &h.restored)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, ErrNotStarted
	}
	if err != nil {
		return nil, err
	}
	h.Checkpoint, err = logformat.OpenCheckpoint(h.signed, h.publicKey)
	return &h, err
}

// lostEntriesOf reports whether entries under an earlier checkpoint are missing, with no new epoch to declare it.
func (h *head) lostEntriesOf(ctx context.Context, tx pgx.Tx, earlier logformat.Checkpoint) (bool, error) {
	switch {
	case earlier.Size == 0 || h.Epoch > earlier.Epoch || h.Checkpoint == earlier:
		return false, nil
	case h.Size < earlier.Size:
		return true, nil
	}
	proof, err := tlog.ProveTree(h.Size, earlier.Size, newTree(ctx, tx))
	if err != nil {
		return false, err
	}
	return tlog.CheckTree(proof, h.Size, tlog.Hash(h.Root), earlier.Size, tlog.Hash(earlier.Root)) != nil, nil
}

func (h *head) checkTree(tree tlog.HashReader) error {
	root, err := tlog.TreeHash(h.Size, tree)
	if err == nil && logformat.Hash(root) != h.Root {
		return fmt.Errorf("%w, so nothing more is signed; restore the database from a backup", ErrDamaged)
	}
	return err
}

// extend adds leaves to the tree and signs the result. It builds only on
// a tree that is signed, so write access to the database cannot get a rewrite signed.
func (h *head) extend(ctx context.Context, tx pgx.Tx, key signingKey, leaves []logformat.Hash) error {
	tree := newTree(ctx, tx)
	if err := h.checkTree(tree); err != nil {
		return err
	}
	var added [][]any
	for _, leaf := range leaves {
		hashes, err := tlog.StoredHashesForRecordHash(h.Size, tlog.Hash(leaf), tree)
		if err != nil {
			return err
		}
		for level, hash := range hashes {
			tree.known[tlog.StoredHashIndex(level, h.Size>>level)] = hash
			added = append(added, []any{level, h.Size >> level, hash[:]})
		}
		h.Size++
	}
	if _, err := tx.CopyFrom(ctx, pgx.Identifier{"log_hashes"}, []string{"level", "position", "hash"}, pgx.CopyFromRows(added)); err != nil {
		return err
	}
	root, err := tlog.TreeHash(h.Size, tree)
	if err != nil {
		return err
	}
	h.Root = logformat.Hash(root)
	if h.signed, err = h.Sign(key); err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `UPDATE log_head SET public_key = $1, key_salt = $2, checkpoint = $3, signer_seen_at = now(), home = `+databaseIDSQL, key.publicKey, key.salt, h.signed)
	if err != nil {
		return err
	}
	logSize.Set(float64(h.Size))
	return nil
}
