package history

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
)

const (
	// A sequencer that can sign writes a heartbeat every signerInterval, and is presumed gone after signerTimeout.
	signerInterval = 5 * time.Second
	signerTimeout  = 3 * signerInterval
)

// ErrNoWorker means that versions are waiting for the log, and that no worker is appending them.
var ErrNoWorker = errors.New("versions are waiting, and no worker is signing them")

// Check returns why the log cannot be signed, by a running worker or else by one started with these keys.
func Check(ctx context.Context, pool *pgxpool.Pool, keys Keyring) error {
	if signing, err := hasSigner(ctx, pool); signing || err != nil {
		return err
	}
	if err := canSign(ctx, pool, keys); err != nil {
		return err
	}
	var waiting bool
	if err := pool.QueryRow(ctx, `SELECT min(position) IS NOT NULL FROM log_backlog`).Scan(&waiting); err != nil || !waiting {
		return err
	}
	return ErrNoWorker
}

func hasSigner(ctx context.Context, pool *pgxpool.Pool) (found bool, err error) {
	err = pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM log_head WHERE signer_seen_at > now() - $1::interval)`, signerTimeout).Scan(&found)
	return found, err
}

func canSign(ctx context.Context, pool *pgxpool.Pool, keys Keyring) error {
	h, err := readHead(ctx, pool, "")
	if err != nil {
		return err
	}
	if _, err := keys.find(h.identity); err != nil {
		return err
	}
	return h.checkTree(newTree(ctx, pool))
}

// heartbeat finds out whether any replica can sign the log. If this one can, it records that for the others.
func (s *Sequencer) heartbeat(ctx context.Context) error {
	err := canSign(ctx, s.pool, s.keys)
	_, lacksKey := errors.AsType[KeyError](err)
	switch {
	case err == nil:
		s.stalled.Store(false)
		_, err = s.pool.Exec(ctx, `UPDATE log_head SET signer_seen_at = now()`)
	case errors.Is(err, ErrDamaged):
		s.stalled.Store(true)
	case lacksKey:
		signing, readErr := hasSigner(ctx, s.pool)
		if readErr == nil {
			s.stalled.Store(!signing)
		}
		if signing || readErr != nil {
			return readErr
		}
	}
	return err
}

const noSignerDetail = "no replica can sign the history log; run `souk doctor`"

// Ready is the check of a replica that is not a worker. It says when no replica can sign the
// log, but still passes, because taking this replica out of service would mend nothing.
func (r *Reader) Ready(ctx context.Context) httpapi.Status {
	if signing, err := hasSigner(ctx, r.pool); err == nil && !signing {
		return httpapi.Status{OK: true, Detail: noSignerDetail}
	}
	return httpapi.Status{OK: true}
}

// Ready fails while no replica can sign the log.
func (s *Sequencer) Ready(context.Context) httpapi.Status {
	if s.stalled.Load() {
		return httpapi.Status{Detail: noSignerDetail}
	}
	return httpapi.Status{OK: true}
}
