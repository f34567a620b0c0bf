package sponsor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/sdk/stellar"
)

// contractInterval is how often contracts that need nothing are looked at.
const contractInterval = 10 * time.Minute

type contractUpkeep struct {
	checkAt time.Time
	backoff
	turn int
}

// choose returns the step to try in this ledger, or nil. Only one transaction of the sponsor's fits
// in a ledger. While none gets anywhere they take turns, so one that keeps failing holds up no other.
func (u *contractUpkeep) choose(steps []*contractStep, ledger uint32) *contractStep {
	var names []string
	for _, step := range steps {
		names = append(names, step.what)
	}
	all := strings.Join(names, ", ")
	if !u.isDue(all, ledger) {
		return nil
	}
	if u.turn++; all != u.step {
		u.turn = 0
	}
	u.tried(all, ledger)
	return steps[u.turn%len(steps)]
}

// maintainContracts checks the contracts, keeps them live, and on testnet deploys them. While busy is set,
// channel accounts are being opened, which come first and need the same sequence numbers.
func (s *Sponsor) maintainContracts(ctx context.Context, follower *ledgerwatch.Follower, ledger uint32, busy bool, u *contractUpkeep) error {
	if len(s.Contracts) == 0 || time.Now().Before(u.checkAt) {
		return nil
	}
	testnet := s.network == stellar.Testnet
	seen, err := s.survey(ctx, ledger)
	if err == nil && testnet && seen.account != nil && seen.missingSettlers != nil && s.rpc.Fund(ctx, seen.missingSettlers[0].String()) == nil {
		seen, err = s.survey(ctx, ledger) // Friendbot needs no sequence number of ours. If it fails, the sponsor opens the account.
	}
	if err != nil {
		return err
	}
	steps := seen.steps(testnet)
	if steps == nil && !slices.ContainsFunc(seen.contracts, func(c ContractReport) bool { return c.State != ContractLive }) {
		*u = contractUpkeep{checkAt: time.Now().Add(contractInterval)}
	}
	if steps == nil || seen.account == nil || busy {
		return nil
	}
	step := u.choose(steps, ledger)
	if step == nil {
		return nil
	}
	sent, err := s.takeStep(ctx, seen, step)
	if sent {
		follower.Wake()
	}
	return err
}

// A backoff tries a step that gets nowhere less and less often, since each try may cost a fee.
type backoff struct {
	step           string
	retryAt, pause uint32
}

func (b *backoff) isDue(step string, ledger uint32) bool {
	return step != b.step || ledger >= b.retryAt
}

func (b *backoff) tried(step string, ledger uint32) {
	if step != b.step {
		*b = backoff{step: step}
	}
	b.pause = min(max(2*b.pause, StuckLedgers), 64)
	b.retryAt = ledger + b.pause
}

// Deploy puts the contracts and the settling accounts on the chain, and waits until payments can use them.
func (s *Sponsor) Deploy(ctx context.Context) error {
	var retries backoff
	var taken int
	return s.eachLedger(ctx, func(ledger uint32) (int, error) {
		seen, err := s.survey(ctx, ledger)
		if err != nil {
			return 0, err
		}
		if seen.account == nil {
			return 0, s.errUnfunded()
		}
		for _, c := range seen.contracts {
			if c.State == ContractWrongCode {
				return 0, fmt.Errorf("%s is not the %s contract: it %s", c.Address, c.Name, c.State)
			}
		}
		steps := seen.steps(true)
		if steps == nil {
			return 0, nil
		}
		step := steps[0]
		if step.what != retries.step {
			taken++
		} else if retries.pause > 4*StuckLedgers {
			return 0, errors.New("the network has not taken the transaction to " + step.what)
		}
		if retries.isDue(step.what, ledger) {
			retries.tried(step.what, ledger)
			_, err = s.takeStep(ctx, seen, step)
		}
		return taken, err
	})
}
