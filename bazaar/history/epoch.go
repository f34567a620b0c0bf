package history

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/logformat"
)

// StartEpoch declares in the log that entries after its present end may have
// been lost. Auditors report the declaration instead of a fork.
func StartEpoch(ctx context.Context, pool *pgxpool.Pool, keys Keyring, reason string) (logformat.Epoch, error) {
	if err := start(ctx, pool, keys); err != nil {
		return logformat.Epoch{}, err
	}
	return declareEpoch(ctx, pool, reason, func(h *head) (signingKey, error) { return keys.find(h.identity) })
}

// ReplaceKey starts an epoch under a new key from the keyring.
func ReplaceKey(ctx context.Context, pool *pgxpool.Pool, keys Keyring) (logformat.Epoch, error) {
	return declareEpoch(ctx, pool, "The signing key was replaced.", func(h *head) (signingKey, error) {
		key, err := keys.newKey()
		if err == nil && key.publicKey == h.publicKey {
			err = KeyError("it is the key already in use; set it to a new one")
		}
		return key, err
	})
}

func declareEpoch(ctx context.Context, pool *pgxpool.Pool, reason string, keyFor func(*head) (signingKey, error)) (epoch logformat.Epoch, _ error) {
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		h, err := lockHead(ctx, tx)
		if err != nil {
			return err
		}
		key, err := keyFor(h)
		if err != nil {
			return err
		}
		epoch, err = h.declare(ctx, tx, key, reason)
		return err
	})
	if err != nil {
		return logformat.Epoch{}, fmt.Errorf("start an epoch of the history log: %w", err)
	}
	return epoch, nil
}

// declare appends the leaf that opens the next epoch.
func (h *head) declare(ctx context.Context, tx pgx.Tx, key signingKey, reason string) (logformat.Epoch, error) {
	h.Epoch++
	epoch := logformat.Epoch{Number: h.Epoch, CreatedAt: time.Now(), Reason: reason}
	leaf, err := epoch.Leaf()
	if err != nil {
		return epoch, err
	}
	if _, err := tx.Exec(ctx, `INSERT INTO log_entries (index, epoch_leaf) VALUES ($1, $2)`, h.Size, leaf); err != nil {
		return epoch, err
	}
	return epoch, h.extend(ctx, tx, key, []logformat.Hash{logformat.LeafHash(leaf)})
}
