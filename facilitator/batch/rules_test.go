package batch

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var (
	noon     = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	defaults = Settings{WithdrawDelaySeconds: 86400, MinDeposit: "0.1", RedeemEverySeconds: 600, RedeemAt: "100", MaxUnredeemed: "1000"}
	usdc     = []stellar.Asset{stellar.Testnet.DefaultAsset()}
)

// A buyer signs for anything, and calls are verified and settled in any order, while time passes and the buyer withdraws unseen.
func TestChargesStaySignedFundedAndRedeemable(t *testing.T) {
	const delay, balance = 400 * time.Second, 60
	charges := 0
	seeded.Check(t, func(t *rapid.T) {
		now, chain := noon, channel.State{Balance: channel.Units(balance)}
		a := &account{Channel: channel.Channel{Config: channel.Config{WithdrawDelay: uint32(delay.Seconds())}}, State: chain, readAt: now}
		var attempts []*attempt
		calls, successes, unfunded := map[*attempt]*call{}, map[*attempt]bool{}, map[*attempt]bool{}
		var signed, charged channel.Amount
		// apply does in memory what the store does in Postgres.
		apply := func(at *attempt, rule func(*entry, *attempt) (bool, error)) bool {
			e := entry{account: new(*a), moment: moment{now: now}, unredeemed: new(channel.Amount)}
			e.reserved, e.inFlight = channel.Amount{}, 0
			for other, c := range calls {
				if c.isHeld(now) {
					e.reserved, e.inFlight = e.reserved.Add(c.id.Ceiling()), e.inFlight+1
				}
				if other == at {
					e.call = new(*c)
				}
			}
			if _, err := rule(&e, at); err != nil {
				return false
			}
			a, calls[at] = e.account, e.call
			return e.sold
		}
		t.Repeat(map[string]func(*rapid.T){
			"verify": func(t *rapid.T) {
				ceiling := channel.Units(rapid.Int64Range(1, 9).Draw(t, "ceiling"))
				v := channel.Voucher{MaxClaimable: charged.Add(channel.Units(rapid.Int64Range(0, 30).Draw(t, "ahead"))), CallID: channel.NewCallID(now, ceiling)}
				at := &attempt{
					request: &request{Payload: channel.Payload{Voucher: v}}, token: v.CallID[:], secret: v.CallID[:], limits: limits{maxUnredeemed: channel.Units(1000)},
					payment: &scheme.Payment{Request: &x402.Request{Requirements: x402.Requirements{MaxTimeoutSeconds: 300}}},
				}
				signed, attempts = signed.Max(v.MaxClaimable), append(attempts, at)
				if rapid.IntRange(0, 3).Draw(t, "with a deposit that never lands") == 3 {
					at.Deposit, unfunded[at] = &channel.Deposit{Amount: channel.Units(balance)}, true
				}
				apply(at, (*entry).verify)
				at.Deposit = nil
			},
			"settle": func(t *rapid.T) {
				if attempts == nil {
					t.Skip()
				}
				at := rapid.SampledFrom(attempts).Draw(t, "call")
				at.charge = channel.Units(rapid.Int64Range(0, at.Voucher.CallID.Ceiling().Int().Int64()).Draw(t, "charge"))
				promised := calls[at].isHeld(now) && !unfunded[at]
				switch sold := apply(at, (*entry).settle); {
				case sold && successes[at]:
					t.Fatal("a call was charged twice")
				case sold && chain.WithdrawRequestedAt != 0 && now.Sub(time.Unix(chain.WithdrawRequestedAt, 0)) > delay/2:
					t.Fatal("a call was charged with under half of the delay left")
				case sold:
					successes[at], charged = true, charged.Add(at.charge)
					charges++
				case promised:
					t.Fatal("a call that was verified could not be settled in its time")
				}
			},
			"wait": func(t *rapid.T) { now = now.Add(time.Duration(rapid.IntRange(1, 60).Draw(t, "seconds")) * time.Second) },
			"read": func(*rapid.T) { a.observe(reading{State: chain, at: now}) },
			"withdraw": func(t *rapid.T) {
				if chain.WithdrawRequestedAt == 0 && rapid.IntRange(0, 3).Draw(t, "odds") == 3 {
					chain.WithdrawRequestedAt = now.Unix()
				}
			},
			"": func(t *rapid.T) {
				if claim := a.claim(); claim.TotalClaimed.Cmp(charged) != 0 || charged.Exceeds(claim.Voucher.MaxClaimable) || claim.Voucher.MaxClaimable.Exceeds(signed) || charged.Exceeds(chain.Balance) {
					t.Fatalf("%s was charged and %s signed for, and the claim is %+v", charged, signed, claim)
				}
			},
		})
	})
	if charges < 100 {
		t.Errorf("only %d calls were charged", charges)
	}
}

func owing(amount int64, change func(*account)) *account {
	a := &account{charged: channel.Units(amount), owedSince: noon, readAt: noon}
	a.Token, a.WithdrawDelay = stellar.MustAddress(usdc[0].Contract), 86400
	if change != nil {
		change(a)
	}
	return a
}

func withdrawing(a *account) { a.WithdrawRequestedAt = noon.Unix() }

func failed(times int) func(*account) { return func(a *account) { a.failedPayouts = times } }

func chargedWhileLeaving(a *account) { a.WithdrawRequestedAt = a.owedSince.Unix() - 1 }

func TestPlan(t *testing.T) {
	assets := slices.Clone(usdc)
	assets[0].Min = channel.Units(price).Int()
	policy, err := defaults.policy(stellar.Testnet, assets)
	if err != nil {
		t.Fatal(err)
	}
	many := slices.Repeat([]*account{owing(price, nil)}, 40)
	for _, tt := range []struct {
		name     string
		accounts []*account
		after    time.Duration
		sizes    []int
	}{
		{"too soon", many, 9 * time.Minute, nil},
		{"on schedule", many, 10 * time.Minute, []int{32, 8}},
		{"worth it together", []*account{owing(5e8, nil), owing(5e8, nil)}, 0, []int{2}},
		{"dust", []*account{owing(price-1, nil)}, time.Hour, nil},
		{"dust after the withdraw delay", []*account{owing(price-1, nil)}, 24 * time.Hour, []int{1}},
		{"dust that is leaving", []*account{owing(1, withdrawing), owing(1, nil)}, 0, []int{2}},
		{"charged during a withdrawal", []*account{owing(1, chargedWhileLeaving)}, 9 * time.Minute, nil},
		{"the same, on schedule", []*account{owing(1, chargedWhileLeaving)}, 10 * time.Minute, []int{1}},
		{"already in a payout", []*account{owing(price, func(a *account) { a.payout = new(payout) })}, time.Hour, nil},
		{"failures halve its company", slices.Repeat([]*account{owing(price, failed(4))}, 5), time.Hour, []int{2, 2, 1}},
		{"resting after failures", []*account{owing(price, failed(8))}, time.Hour, nil},
		{"no rest during a withdrawal", []*account{owing(price, func(a *account) { a.failedPayouts = 99; withdrawing(a) })}, time.Hour, []int{1}},
	} {
		var sizes []int
		for _, due := range policy.plan(tt.accounts, noon.Add(tt.after)) {
			sizes = append(sizes, len(due))
		}
		if slices.Sort(sizes); !slices.Equal(sizes, slices.Sorted(slices.Values(tt.sizes))) {
			t.Errorf("%s: got transactions of %v channels, want %v", tt.name, sizes, tt.sizes)
		}
	}
	if due := policy.plan(append(many, owing(1, withdrawing)), noon); due[0][0].WithdrawRequestedAt == 0 {
		t.Error("a withdrawal does not come first")
	}
	hopeless := slices.Repeat([]*account{owing(1, func(a *account) { a.failedPayouts = 99; withdrawing(a) })}, concurrentRedemptions)
	if due := policy.plan(append(hopeless, many...), noon); due[0][0].failedPayouts != 0 {
		t.Error("withdrawals that cannot be paid take every turn")
	}
}

func TestRisk(t *testing.T) {
	for _, tt := range []struct {
		account *account
		after   time.Duration
		want    string
	}{
		{owing(0, withdrawing), 24 * time.Hour, ""},
		{owing(1, withdrawing), time.Minute, ""},
		{owing(1, failed(2)), time.Minute, ""},
		{owing(1, failed(3)), time.Minute, riskFailing},
		{owing(1, nil), 16 * time.Minute, riskUnread},
		{owing(1, func(a *account) { a.WithdrawDelay = 900 }), 4 * time.Minute, riskUnread},
		{owing(1, withdrawing), 7 * time.Hour, riskWithdrawing},
		{owing(1, func(a *account) { a.failedPayouts = 1; withdrawing(a) }), time.Minute, riskWithdrawing},
	} {
		if got := tt.account.risk(noon.Add(tt.after)); got != tt.want {
			t.Errorf("%+v after %v: got %q, want %q", tt.account, tt.after, got, tt.want)
		}
	}
}

func TestANodeThatGoesBackwardsIsNotBelieved(t *testing.T) {
	for _, reset := range []bool{false, true} {
		a := owing(5, func(a *account) { a.Balance, a.readLedger = channel.Units(9), 1000 })
		moved := a.observe(reading{ledger: 1001, at: noon.Add(time.Hour), mayReset: reset})
		if moved.forfeit != reset || a.owed().IsZero() != reset || a.readAt.Equal(noon) == reset {
			t.Errorf("where a reset is possible is %v: got %+v, %+v", reset, moved, a)
		}
	}
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	for name, change := range map[string]func(*Settings){
		"WITHDRAW_DELAY_SECONDS": func(s *Settings) { s.WithdrawDelaySeconds = 899 },
		"REDEEM_EVERY_SECONDS":   func(s *Settings) { s.RedeemEverySeconds = 0 },
		"MIN_DEPOSIT":            func(s *Settings) { s.MinDeposit = "0" },
		"REDEEM_AT":              func(s *Settings) { s.RedeemAt = "1001" },
		"MAX_UNREDEEMED":         func(s *Settings) { s.MaxUnredeemed = "much" },
	} {
		settings := defaults
		change(&settings)
		if refusal, ok := errors.AsType[setting.Error](settings.Validate(stellar.Pubnet, usdc)); !ok || !strings.HasPrefix(refusal.Error(), name) {
			t.Errorf("%s: got %v", name, refusal)
		}
	}
}
