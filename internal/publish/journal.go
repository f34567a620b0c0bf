package publish

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// A Journal has a file for each route that may have been paid, and whose listing has not been seen.
type Journal struct{ dir *os.File }

// OpenJournal locks a folder, since two runs at once would both pay for what neither has listed yet.
func OpenJournal(path string) (*Journal, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("another souk publish is using %s (%w); let it finish", path, err)
	}
	return &Journal{dir}, nil
}

// Close unlocks the folder. The kernel does so for a process that is killed.
func (j *Journal) Close() { _ = j.dir.Close() }

type record struct {
	Route         string         `json:"route"` // for whoever reads the file
	Payment       *buyer.Payment `json:"payment"`
	RefusedBefore time.Time      `json:"refusedBefore,omitzero"`
}

// key names the listing that the route's payment is for. It leaves out the payer, so that a change of key pays nothing twice.
func (r *Route) key() string {
	return hex.EncodeToString(rules.Digest([]byte(r.offer.Requirements.Network), []byte(r.Method), []byte(r.Resource), []byte(r.owners[0])))
}

func (j *Journal) file(key string) string { return filepath.Join(j.dir.Name(), key+".json") }

func (j *Journal) save(r *Route, payment *buyer.Payment) error {
	text, err := json.Marshal(record{r.Method + " " + r.Resource, payment, r.refusedBefore}, x402.Lenient) // a payment echoes the seller's JSON as it was written
	if err != nil {
		return err
	}
	return privatefile.Replace(j.file(r.key()), text)
}

// load returns a record with no payment if there is none.
func (j *Journal) load(key string) (saved record, err error) {
	text, err := os.ReadFile(j.file(key))
	if errors.Is(err, fs.ErrNotExist) {
		return saved, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &saved, x402.Lenient)
	}
	if err != nil {
		return saved, fmt.Errorf("nothing is paid until %s is mended or deleted: %w", j.file(key), err)
	}
	return saved, nil
}

func (j *Journal) forget(key string) error {
	if err := os.Remove(j.file(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// recall finds out what became of an unlisted route's earlier payment. One that may yet land is sent
// again in place of a new one. After one that has landed, or may have, the route is not to be paid.
func (p *Publisher) recall(ctx context.Context, r *Route) error {
	if r.request.Resume = nil; r.preflight.LastRefusal != nil {
		r.refusedBefore = r.preflight.LastRefusal.RefusedAt
	}
	saved, err := p.Journal.load(r.key())
	if saved.Payment == nil || err != nil {
		return err
	}
	switch outcome, unknown := p.Buyer.Confirm(ctx, saved.Payment, "", 0); {
	case unknown == nil && outcome.Status == landing.Pending:
		r.request.Resume = saved.Payment
	case r.repay:
	case unknown != nil:
		r.set(Failed, "The network does not say what became of an earlier payment (%v). --repay pays again.", unknown)
	case outcome.Status == landing.Landed:
		r.paidIn, r.refusedBefore = outcome.Hash, saved.RefusedBefore
		r.judge()
	}
	return ctx.Err()
}
