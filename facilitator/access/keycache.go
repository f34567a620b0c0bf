package access

import (
	"cmp"
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
)

const (
	// readSpacing holds a flood of made-up keys to twenty queries a second.
	readSpacing = 50 * time.Millisecond
	// readTimeout is how long an unknown key waits for a Postgres that is away.
	readTimeout = time.Second
)

// A keyCache holds every key by its digest, so timing reveals nothing of any
// secret. It holds the operator's revoked keys too, so that they cost no query.
type keyCache struct {
	pool *pgxpool.Pool
	keys atomic.Pointer[map[[32]byte]Key]

	turn    chan struct{} // held by whoever reads the table
	readAt  time.Time
	version string // of the table as it was last loaded
}

func newKeyCache(pool *pgxpool.Pool) *keyCache {
	return &keyCache{pool: pool, turn: make(chan struct{}, 1)}
}

func secretOf(r *http.Request) string {
	return cmp.Or(httpapi.BearerToken(r), r.Header.Get("X-Api-Key"))
}

// find returns the key in use that has this secret. An unknown one may have just been created.
func (c *keyCache) find(ctx context.Context, secret string) (Key, bool) {
	if !strings.HasPrefix(secret, keyPrefix) {
		return Key{}, false
	}
	digest := sha256.Sum256([]byte(secret))
	key, known := (*c.keys.Load())[digest]
	if !known {
		// Others may share this read, so one caller's leaving must not fail it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		_ = c.refresh(ctx) // Gate.Run reports an outage.
		key, known = (*c.keys.Load())[digest]
	}
	return key, known && key.RevokedAt == nil
}

// refresh returns after a read of the table that began after the call did. Callers who wait together share one.
func (c *keyCache) refresh(ctx context.Context) error {
	asked := time.Now()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.readAt.After(asked) {
		return nil
	}
	time.Sleep(time.Until(c.readAt.Add(readSpacing)))
	c.readAt = time.Now()
	// Sellers may have made thousands of keys, so they are loaded only when one has been made or revoked.
	var version string
	err := c.pool.QueryRow(ctx, `SELECT (count(*), count(revoked_at), max(created_at), max(revoked_at))::text FROM api_keys`).Scan(&version)
	if err != nil || version == c.version {
		return err
	}
	keys, err := selectKeys(ctx, c.pool, `owner IS NULL OR revoked_at IS NULL`)
	if err != nil {
		return err
	}
	byDigest := make(map[[32]byte]Key, len(keys))
	for _, key := range keys {
		byDigest[[32]byte(key.Digest)] = key
	}
	c.keys.Store(&byDigest)
	c.version = version
	return nil
}
