package access

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/souk402/souk/internal/platform/jobs"
)

// A Blocklist holds the accounts that the operator has blocked, in memory, so that asking costs no query. A nil one is empty.
type Blocklist struct {
	load     func(context.Context) ([]string, error)
	accounts atomic.Pointer[[]string] // sorted
}

// NewBlocklist loads the accounts. Run keeps them fresh.
func NewBlocklist(ctx context.Context, load func(context.Context) ([]string, error)) (*Blocklist, error) {
	b := &Blocklist{load: load}
	return b, b.Refresh(ctx)
}

// Accounts returns the blocked accounts, and never nil. The caller must not change them.
func (b *Blocklist) Accounts() []string {
	if b == nil {
		return []string{}
	}
	return *b.accounts.Load()
}

// Has reports whether an account, given without a muxed id, is blocked.
func (b *Blocklist) Has(account string) bool {
	_, found := slices.BinarySearch(b.Accounts(), account)
	return found
}

// Refresh loads the accounts again. If that fails, the last ones still apply.
func (b *Blocklist) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	loaded, err := b.load(ctx)
	if err != nil {
		return err
	}
	accounts := append([]string{}, loaded...)
	slices.Sort(accounts)
	b.accounts.Store(&accounts)
	return nil
}

// Run follows changes until ctx ends.
func (b *Blocklist) Run(ctx context.Context) error {
	jobs.Repeat(ctx, refreshInterval, "block_refresh", b.Refresh)
	return nil
}
