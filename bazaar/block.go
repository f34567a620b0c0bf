package bazaar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/stellar"
)

// A Scope is the kind of thing that an operator blocks.
type Scope string

// The scopes of a block. A host's covers its subdomains, and an account's its muxed addresses.
const (
	ScopeListing Scope = "listing"
	ScopeHost    Scope = "host"
	ScopeAccount Scope = "account"
)

// A Block keeps listings out of the catalog, on every network, until it is lifted.
type Block struct {
	Scope  Scope  `json:"scope"`
	Target string `json:"target"`
	// Reason is written in each listing's history, where it is public permanently.
	Reason    string    `json:"reason,omitzero"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// BlockedProblem is what the seller of something blocked is told.
func BlockedProblem() Problem {
	return Problem{Code: CodeBlocked, Reason: rejectionReasons[CodeBlocked], Fix: "Ask the operator."}
}

// ErrNotBlocked means that there is no such block to lift.
var ErrNotBlocked = errors.New("there is no such block")

// ParseBlock reads a listing's id, an account, or a host with or without the rest of a URL.
func ParseBlock(text string) (Block, error) {
	text = strings.TrimSpace(text)
	if id, err := uuid.Parse(text); err == nil {
		return Block{Scope: ScopeListing, Target: id.String()}, nil
	}
	if owner, err := rules.OwnerOf(text); err == nil {
		return Block{Scope: ScopeAccount, Target: owner}, nil
	}
	if !strings.Contains(text, "://") {
		text = "https://" + strings.TrimPrefix(text, "*.")
	}
	location, err := rules.Locate(text)
	switch {
	case err != nil || !strings.ContainsAny(location.Host, ".:") && !location.Loopback():
		return Block{}, fmt.Errorf("not a listing's id, not a host such as example.com, and %w", stellar.ErrAddress)
	case location.Path != "/":
		return Block{}, errors.New("a URL with a path names neither a host nor one listing: give the host alone, or the listing's id")
	}
	return Block{Scope: ScopeHost, Target: location.Host}, nil
}

// blockedBy holds the SQL condition under which a block of each scope applies to the listing l.
// Each is served by an index. Hosts are indexed in reverse, so a host and its subdomains are
// the keys from "moc.elpmaxe." up to "moc.elpmaxe/", since the slash follows the dot in ASCII.
var blockedBy = map[Scope]string{
	ScopeListing: `l.id = $1::uuid`,
	ScopeAccount: `l.owner = $1`,
	ScopeHost:    hostKey + ` ~>=~ (reverse($1) || '.') AND ` + hostKey + ` ~<~ (reverse($1) || '/')`,
}

// notBlocked is the condition under which no block at all applies to the listing l.
const notBlocked = `NOT EXISTS (SELECT FROM catalog_blocks b WHERE b.scope = 'listing' AND b.target = l.id::text
	OR b.scope = 'account' AND b.target = l.owner OR b.scope = 'host' AND starts_with(` + hostKey + `, reverse('.' || b.target)))`

func queueIsBlocked(batch *pgx.Batch, host, account string, identity []byte, blocked *bool) {
	var domains []string
	for ; host != ""; _, host, _ = strings.Cut(host, ".") {
		domains = append(domains, host)
	}
	batch.Queue(`SELECT EXISTS (SELECT FROM catalog_blocks WHERE scope = 'host' AND target = ANY ($1) OR scope = 'account' AND target = $2)
		OR EXISTS (SELECT FROM listings WHERE identity = $3 AND blocked)`, domains, account, identity).QueryRow(func(row pgx.Row) error { return row.Scan(blocked) })
}

// Blocked reports whether blocks would keep an offer out of the catalog, whichever of its accounts were paid.
func (c *Catalog) Blocked(ctx context.Context, offered Content) (bool, error) {
	location, err := rules.Locate(offered.Resource)
	if err != nil {
		return false, err
	}
	var batch pgx.Batch
	blocked := make([]bool, len(offered.Accepts))
	for i, option := range offered.Accepts {
		owner, _ := rules.OwnerOf(option.PayTo) // an offer has only well-formed options
		queueIsBlocked(&batch, location.Host, owner, Identity(option.Network, offered, owner), &blocked[i])
	}
	err = c.pool.SendBatch(ctx, &batch).Close()
	return !slices.Contains(blocked, false), err
}

// Block stores a block, which keeps new listings out. It then withdraws each listing that the block covers, withholds the
// content of all its versions, and returns their ids. If it fails part of the way, calling it again does the rest.
func (c *Catalog) Block(ctx context.Context, block Block) (withdrawn []uuid.UUID, _ error) {
	if err := c.transact(ctx, func(tx *catalogTx) error { return tx.addBlock(ctx, block) }); err != nil {
		return nil, err
	}
	rows, _ := c.pool.Query(ctx, `SELECT id FROM listings l WHERE `+blockedBy[block.Scope]+` AND NOT blocked ORDER BY id`, block.Target)
	covered, err := pgx.CollectRows(rows, pgx.RowTo[[16]byte])
	if err != nil {
		return nil, err
	}
	// Few listings are locked at a time, because their sales have to wait meanwhile.
	const perTransaction = 64
	for batch := range slices.Chunk(covered, perTransaction) {
		err := c.transact(ctx, func(tx *catalogTx) error {
			ids, err := tx.updateWhere(ctx, block.withdraw, `id = ANY ($2) AND NOT blocked AND `+blockedBy[block.Scope]+`
				AND EXISTS (SELECT FROM catalog_blocks WHERE (scope, target) = ($3, $4) FOR SHARE)`, block.Target, batch, block.Scope, block.Target)
			withdrawn = append(withdrawn, ids...)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("not all of its listings are withdrawn, so block it again: %w", err)
		}
	}
	return withdrawn, nil
}

// addBlock stores the block and takes the admission locks. Once it commits, every new listing has either seen the block or been committed before it.
func (tx *catalogTx) addBlock(ctx context.Context, block Block) error {
	if block.Scope == ScopeListing {
		if tag, err := tx.Exec(ctx, `SELECT FROM listings WHERE id = $1`, block.Target); err != nil || tag.RowsAffected() == 0 {
			return cmp.Or[error](err, ErrNotFound)
		}
	}
	tx.batch.Queue(`INSERT INTO catalog_blocks (scope, target, reason, created_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
		block.Scope, block.Target, block.Reason, tx.catalog.Now())
	for _, network := range allNetworks {
		tx.batch.Queue(admissionLock, network.ID)
	}
	return nil
}

func (b Block) withdraw(e *entry, now time.Time) error {
	// A blocked account may have paid for a listing of someone else's resource. If that listing was never published,
	// it is not marked as blocked, so that it can still pass to the real seller. Its content is withheld anyway.
	e.blocked = b.Scope != ScopeAccount || !e.publishedAt.IsZero()
	return e.takeDown(BlockedProblem(), b.Reason, now)
}

// Unblock lifts a block. The listings that no other block covers are returned,
// and each is published again once its origin confirms it.
func (c *Catalog) Unblock(ctx context.Context, block Block) (freed []uuid.UUID, _ error) {
	free := func(e *entry, now time.Time) error {
		if e.blocked = false; e.check != nil {
			e.schedule.request(byPayment, now)
		}
		return nil
	}
	err := c.transact(ctx, func(tx *catalogTx) error {
		// A block added meanwhile would skip the listings that are about to be freed, since they are still marked as blocked.
		if _, err := tx.Exec(ctx, `LOCK TABLE catalog_blocks IN SHARE ROW EXCLUSIVE MODE`); err != nil {
			return err
		}
		tag, err := tx.Exec(ctx, `DELETE FROM catalog_blocks WHERE scope = $1 AND target = $2`, block.Scope, block.Target)
		if err != nil || tag.RowsAffected() == 0 {
			return cmp.Or(err, ErrNotBlocked)
		}
		// An account's block withdraws a listing that was never published without marking it.
		freed, err = tx.updateWhere(ctx, free, blockedBy[block.Scope]+` AND (blocked OR published_at IS NULL) AND `+notBlocked, block.Target)
		return err
	})
	return freed, err
}

// Blocks returns the blocks in force, oldest first.
func (c *Catalog) Blocks(ctx context.Context) ([]Block, error) {
	rows, _ := c.pool.Query(ctx, `SELECT scope, target, reason, created_at FROM catalog_blocks ORDER BY created_at`)
	blocks, err := pgx.CollectRows(rows, pgx.RowToStructByName[Block])
	if err != nil {
		return nil, fmt.Errorf("list blocks: %w", err)
	}
	return blocks, nil
}

// BlockedAccounts returns the accounts that are blocked.
func BlockedAccounts(ctx context.Context, pool *pgxpool.Pool) ([]string, error) {
	rows, _ := pool.Query(ctx, `SELECT target FROM catalog_blocks WHERE scope = 'account'`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
