package sponsor

import (
	"errors"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/fair"
)

// CostlyFee is the resource fee, in stroops, past which a payment is costly. It
// is three times that of a transfer between two accounts.
const CostlyFee = 100_000

// Why a fee cannot be reserved.
var (
	ErrFunds        = errors.New("the sponsor is down to its reserve")
	ErrBudget       = errors.New("the hourly fee budget is spent")
	ErrCostlyShare  = errors.New("costly payments have used their share of the hourly fee budget")
	ErrCallerBudget = errors.New("this caller's share of the hourly fee budget is spent")
)

// A Budget bounds the fees offered in any hour, across all replicas.
type Budget struct {
	Hourly int64 // stroops; 0 for no limit
	// CallerPercent is the share of all keyless callers together, and that of
	// each key which has no budget of its own. It also divides the costly share.
	CallerPercent int64
	CostlyPercent int64
	// SelfServicePercent takes the place of CallerPercent for all self-service keys together.
	SelfServicePercent int64
}

// A Charge is a fee, or a rise in one, about to be offered.
type Charge struct {
	Share         fair.Share
	SubjectBudget int64 // the hourly budget of the caller's API key, or 0 if it has none of its own
	Costly        bool
	Stroops       int64
}

// NewCharge returns the charge of some stroops for a transaction with this resource fee.
func NewCharge(share fair.Share, subjectBudget, resourceFee, stroops int64) Charge {
	return Charge{Share: share, SubjectBudget: subjectBudget, Costly: resourceFee > CostlyFee, Stroops: stroops}
}

// Spending is what has been reserved in the past hour.
type Spending struct {
	all, costly totals
	recent      int64 // so new that the balance may not show it yet
	unsaved     map[Charge]int64
}

func newSpending() *Spending {
	return &Spending{all: totals{}, costly: totals{}, unsaved: map[Charge]int64{}}
}

// totals maps each share, and each group that contains one, to the stroops that it has reserved. The empty share is everyone.
type totals map[fair.Share]int64

func (t totals) total() int64 { return t[fair.Share{}] }

// groupsOf lists everyone, then the share's subject, and so on down to the share itself.
func groupsOf(share fair.Share) []fair.Share {
	groups := []fair.Share{{}}
	for level, name := range share {
		if name != "" {
			group := groups[len(groups)-1]
			group[level] = name
			groups = append(groups, group)
		}
	}
	return groups
}

// unlimited is more than any account holds, and leaves room for arithmetic.
const unlimited = math.MaxInt64 / 4

// left returns how much more a share may spend under one limit on everyone and another on its subject.
//
// At each level, a group keeps the last fifth of what it may spend for its light users. A member may spend from
// that reserve only while its own total stays within a quarter of what is left, that is, while
// used+x <= (left-x)/4. So it takes dozens of members to leave nothing for the next.
func (t totals) left(share fair.Share, limit, subjectLimit int64) int64 {
	groups, left := groupsOf(share), limit-t.total()
	for i, member := range groups[1:] {
		used := t[member]
		if reserve := (left + t[groups[i]]) / 5; used > 0 {
			left = min(left, max(left-reserve, (left-4*used)/5))
		}
		if i == 0 {
			left = min(left, subjectLimit-used)
		}
	}
	return left
}

// allows is the rule that bounds the sponsor's loss.
func (b Budget) allows(spent *Spending, c Charge, available int64) error {
	limit, subjectLimit := int64(unlimited), int64(unlimited)
	costlyLimit, subjectCostlyLimit := limit, limit
	percent, selfService := b.CallerPercent, c.Share[0] == access.SelfService
	if selfService {
		percent = b.SelfServicePercent
	}
	if b.Hourly > 0 {
		limit, subjectLimit = b.Hourly, b.Hourly*percent/100
		costlyLimit, subjectCostlyLimit = limit*b.CostlyPercent/100, subjectLimit*b.CostlyPercent/100
	}
	// A self-service key's own budget holds within its group's. Any other key's replaces the default.
	if c.SubjectBudget > 0 && !selfService {
		subjectLimit, subjectCostlyLimit = c.SubjectBudget, costlyLimit
	}
	switch {
	case spent.recent+c.Stroops > available:
		return ErrFunds
	case spent.all.total()+c.Stroops > limit:
		return ErrBudget
	case c.Costly && spent.costly.total()+c.Stroops > costlyLimit:
		return ErrCostlyShare
	case c.Costly && c.Stroops > spent.costly.left(c.Share, costlyLimit, subjectCostlyLimit),
		c.Stroops > spent.all.left(c.Share, limit, subjectLimit),
		selfService && spent.all[c.Share]+c.Stroops > c.SubjectBudget:
		return ErrCallerBudget
	}
	return nil
}

func (spent *Spending) add(c Charge, recent int64) {
	spent.recent += recent
	for _, group := range groupsOf(c.Share) {
		spent.all[group] += c.Stroops
		if c.Costly {
			spent.costly[group] += c.Stroops
		}
	}
}

// Lock queues the lock that a database transaction must hold to lease channel accounts or reserve fees.
// The timeout frees it if the replica that holds it freezes.
func (s *Sponsor) Lock(batch *pgx.Batch) {
	batch.Queue(`SELECT set_config('idle_in_transaction_session_timeout', '5s', true), pg_advisory_xact_lock(hashtext($1))`,
		"souk sponsor "+s.network.ID)
}

// ReadSpending queues a query that fills the result. The window includes the
// whole of its oldest minute, so it is never shorter than an hour.
func (s *Sponsor) ReadSpending(batch *pgx.Batch) *Spending {
	spent := newSpending()
	batch.Queue(`
		SELECT subject, costly, sum(stroops)::bigint,
		       coalesce(sum(stroops) FILTER (WHERE minute > now() - interval '90 seconds'), 0)::bigint
		FROM fee_spending WHERE network = $1 AND minute > now() - interval '61 minutes'
		GROUP BY subject, costly`, s.network.ID,
	).Query(func(rows pgx.Rows) error {
		var c Charge
		var names string
		var recent int64
		_, err := pgx.ForEachRow(rows, []any{&names, &c.Costly, &c.Stroops, &recent}, func() error {
			c.Share = fair.Share{}
			copy(c.Share[:], strings.Split(names, " "))
			spent.add(c, recent)
			return nil
		})
		return err
	})
	return spent
}

// Afford adds a charge to what is spent, or says why it may not be made.
func (s *Sponsor) Afford(spent *Spending, c Charge) error {
	spendable, _ := s.Spendable()
	if err := s.Budget.allows(spent, c, spendable-s.Reserve); err != nil {
		return err
	}
	if s.Budget.Hourly == 0 && c.SubjectBudget == 0 {
		c.Share = fair.Share{c.Share[0]} // With nothing to divide, one row serves all of a subject.
	}
	spent.add(c, c.Stroops)
	spent.unsaved[Charge{Share: c.Share, Costly: c.Costly}] += c.Stroops
	return nil
}

// SaveSpending queues the writing of all that Afford has added. A row's subject holds a share's names, with spaces between.
func (s *Sponsor) SaveSpending(batch *pgx.Batch, spent *Spending) {
	for c, stroops := range spent.unsaved {
		batch.Queue(addSpending, s.network.ID, strings.TrimRight(strings.Join(c.Share[:], " "), " "), c.Costly, stroops)
	}
}

const addSpending = `
	INSERT INTO fee_spending AS f (network, minute, subject, costly, stroops) VALUES ($1, date_trunc('minute', now()), $2, $3, $4)
	ON CONFLICT (network, minute, subject, costly) DO UPDATE SET stroops = f.stroops + excluded.stroops`
