// Package books shows a seller what it earned, from which route, and whom it should refund.
//
// The books are a copy of the settled payments, made after they commit, so nothing here can change
// or delay one. The copy is narrow enough to keep for 400 days, and is summed as it is made.
// Calls through a payment channel are entered in sums, as they are redeemed.
// A seller is an account, for the payments to it, or an API key, for the payments sent with it.
package books

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	day = 24 * time.Hour
	// KeptDays is how many days before today the books go back.
	KeptDays = 400
)

// Payments closes a payment. *facilitator.Facilitator is one.
type Payments interface {
	ClosePayment(ctx context.Context, network string, id uuid.UUID) error
}

// Config is what the books need. A replica that only keeps them needs no more than Pool and IsSale.
type Config struct {
	Pool *pgxpool.Pool
	// IsSale tells a sale from a payment that only returns or moves a payee's own money.
	IsSale func(*store.Payment) bool

	SignIn   *signin.Service
	Payments Payments
	Assets   map[string][]stellar.Asset // by network
}

// Books keeps and serves every seller's books.
type Books struct {
	Config
	// turn lets one caller at a time spend a connection on waiting for another replica's bookkeeping.
	turn *semaphore.Weighted
}

// New does no I/O.
func New(config Config) *Books { return &Books{Config: config, turn: semaphore.NewWeighted(1)} }

// A period is some whole UTC days. It holds its start, and not its end.
type period struct{ start, end time.Time }

// lastDays returns a period that ends with today.
func lastDays(now time.Time, days int) period {
	end := now.UTC().Truncate(day).Add(day)
	return period{end.AddDate(0, 0, -days), end}
}

func keptPeriod(now time.Time) period { return lastDays(now, KeptDays+1) }
