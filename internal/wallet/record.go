package wallet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// The record has a file of JSON lines for each UTC date. A payment's line is appended before it is
// signed, and again once its outcome is known. The later line wins.

// recentDays is how many dates the daily limit's window can touch.
const recentDays = 3

// A Status is what the chain has shown of a payment.
type Status string

// The statuses of a payment.
const (
	Pending Status = "pending" // it may have landed, or may yet
	Paid    Status = "paid"
	Unpaid  Status = "unpaid" // it can no longer land
)

// A Payment is one authorization that the wallet has signed, or was about to sign.
type Payment struct {
	Time     time.Time `json:"time"`
	Status   Status    `json:"status"`
	Method   string    `json:"method,omitempty"`
	Tool     string    `json:"tool,omitempty"`
	Resource string    `json:"resource"` // without its query, which may hold a secret

	// Price and Amount are the ceiling of an upto payment, until the chain shows the charge.
	// Likewise they are the whole of a deposit, until some of it is refunded.
	Price       string          `json:"price"`
	Amount      string          `json:"amount"`            // in base units
	Ceiling     string          `json:"ceiling,omitempty"` // of an upto payment or a refunded deposit, in the form of Price
	Decimals    int             `json:"decimals,omitzero"` // of the asset, if the amount can change
	Asset       stellar.Address `json:"asset"`
	Network     stellar.Network `json:"network"`
	Payer       stellar.Address `json:"payer"`
	PayTo       stellar.Address `json:"payTo"`
	Transaction string          `json:"transaction,omitempty"`
	Ledger      uint32          `json:"ledger,omitzero"`

	// These are set for a deposit into a payment channel.
	Channel  channel.ID      `json:"channel,omitzero"`
	Contract stellar.Address `json:"contract,omitzero"`

	Nonce            int64  `json:"nonce,string"`
	SignedLedger     uint32 `json:"signedLedger"`
	ExpirationLedger uint32 `json:"expirationLedger"`

	amount *big.Int
}

func (p Payment) authorization() landing.Authorization {
	return landing.Authorization{
		Transfer: stellar.Transfer{Asset: p.Asset, From: p.Payer, To: cmp.Or(p.Contract, p.PayTo), Amount: p.amount},
		Nonce:    p.Nonce, Since: p.SignedLedger, Expiration: p.ExpirationLedger, UpTo: p.Ceiling != "", Deposit: p.isDeposit(),
	}
}

func (p Payment) isDeposit() bool { return p.Channel != channel.ID{} }

// Cost returns the price for people, with the ceiling if there is one.
func (p Payment) Cost() string {
	switch {
	case p.isDeposit() && p.Ceiling == "":
		return "a deposit of " + p.Price
	case p.isDeposit():
		return p.Price + " of a deposit of " + p.Ceiling
	case p.Ceiling == "":
		return p.Price
	case p.Status == Paid:
		return p.Price + " of up to " + p.Ceiling
	}
	return "up to " + p.Ceiling
}

// resolved returns the payment with its final outcome. Only expiry frees all of it: the wallet signs nothing
// else with its nonce, so a spent one took money even if no transfer shows, as when the payee is the asset's issuer.
func (p Payment) resolved(outcome landing.Outcome) Payment {
	if outcome.Status == landing.Expired {
		p.Status = Unpaid
		return p
	}
	p.Status, p.Transaction, p.Ledger = Paid, outcome.Hash, outcome.Ledger
	if outcome.Amount != nil {
		return p.costing(outcome.Amount)
	}
	return p
}

func (p Payment) costing(amount *big.Int) Payment {
	_, symbol, _ := strings.Cut(p.Price, " ")
	p.Amount, p.Price = amount.String(), stellar.Asset{Symbol: symbol, Decimals: p.Decimals}.Format(amount)
	return p
}

func (w *Wallet) recordDir() string { return filepath.Join(w.dir, "payments") }

func fileName(t time.Time) string { return t.UTC().Format(time.DateOnly) + ".jsonl" }

// recordFiles returns the names of the record's files, oldest first.
func (w *Wallet) recordFiles() (names []string, err error) {
	files, err := os.ReadDir(w.recordDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".jsonl") {
			names = append(names, file.Name())
		}
	}
	return names, nil
}

// catchUp reads what any process has added to the files that can count against the limit. The caller holds the lock.
func (w *Wallet) catchUp() error {
	names, err := w.recordFiles()
	if err != nil {
		return err
	}
	days := map[string]*day{}
	// A clock that was once wrong may have left later dates than today's, so the newest files alone are not enough.
	inWindow, _ := slices.BinarySearch(names, fileName(w.now().Add(-window)))
	for _, name := range names[min(inWindow, max(0, len(names)-recentDays)):] {
		if days[name], err = w.readDay(name); err != nil {
			return err
		}
	}
	w.days = days
	return nil
}

// readDay reads a file of the record, from where catchUp left it if it is a recent one. The caller holds w.mu.
func (w *Wallet) readDay(name string) (*day, error) {
	d := cmp.Or(w.days[name], newDay(filepath.Join(w.recordDir(), name)))
	return d, d.readMore()
}

// write appends a payment to its date's file. The caller holds the lock.
func (w *Wallet) write(p Payment) error {
	line, err := json.Marshal(p)
	if err != nil {
		return err
	}
	name := fileName(p.Time)
	file, err := os.OpenFile(filepath.Join(w.recordDir(), name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// The newline comes first, so that it also ends a line that a crash cut short.
	if _, err := fmt.Fprintf(file, "\n%s", line); err != nil || p.Status != Pending {
		return err // A lost outcome is only read from the chain again, so it needs no sync.
	}
	if err := file.Sync(); err != nil || w.days[name] != nil {
		return err
	}
	return privatefile.SyncDir(w.recordDir())
}

// History returns every payment, oldest first. The caller must not change them.
func (w *Wallet) History() (payments []*Payment, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	names, err := w.recordFiles()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		d, err := w.readDay(name)
		if err != nil {
			return nil, err
		}
		payments = slices.AppendSeq(payments, maps.Values(d.payments))
	}
	slices.SortFunc(payments, byTime)
	return payments, nil
}

func byTime(a, b *Payment) int { return a.Time.Compare(b.Time) }
