package sponsor

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/stellar"
)

var fees = Fees{Floor: 100, Cap: 10_000, Ceiling: 1_000_000, Percentile: "p90"}

func TestOpeningBid(t *testing.T) {
	for rate, want := range map[uint64]int64{0: 100, 100: 200, 200: 400, 9000: 9900, 1 << 63: 9900} {
		if got := fees.opening(protocol.FeeDistribution{P90: rate, Max: 1 << 40}); got != want {
			t.Errorf("at a rate of %d: got %d, want %d", rate, got, want)
		}
	}
}

func TestNextBid(t *testing.T) {
	for _, tt := range []struct {
		name    string
		current Submission
		waited  uint32
		outbid  bool
		want    int64
	}{
		{"too early to tell", Submission{Attempt: 1, Bid: 200}, 1, false, 200},
		{"stuck", Submission{Attempt: 1, Bid: 200}, 2, false, 2000},
		{"turned away", Submission{Attempt: 1, Bid: 200}, 0, true, 2000},
		{"queued, and ten times is over the cap", Submission{Attempt: 2, Bid: 2000}, 4, false, 2000},
		{"dropped", Submission{Attempt: 2, Bid: 2000}, 5, false, 9999},
		{"dropped at the cap, so banned", Submission{Attempt: 3, Bid: 9999}, 5, false, 9998},
		{"opened at the cap, and dropped", Submission{Attempt: 1, Bid: 10_000}, 5, false, 9999},
		{"turned away at the cap, so banned", Submission{Attempt: 3, Bid: 9999}, 1, true, 9998},
		{"near the fee ceiling", Submission{Attempt: 1, Bid: 200, ResourceFee: 999_000}, 5, false, 500},
	} {
		if got := fees.NextBid(tt.current, tt.waited, tt.outbid); got != tt.want {
			t.Errorf("%s: got %d, want %d", tt.name, got, tt.want)
		}
	}
}

func TestBidsStayWithinTheirBounds(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		f := Fees{Floor: MinBid, Cap: rapid.Int64Range(MinBid, 50_000).Draw(t, "cap"), Ceiling: 100_000}
		s := Submission{Attempt: 1, Bid: MinBid, ResourceFee: rapid.Int64Range(0, f.Ceiling-2*MinBid).Draw(t, "resource fee")}
		for range 30 {
			if bid := f.NextBid(s, rapid.Uint32Range(0, 6).Draw(t, "waited"), rapid.Bool().Draw(t, "turned away")); bid != s.Bid {
				s.Bid, s.Attempt = bid, s.Attempt+1
			}
			if s.Bid < MinBid || s.Bid > f.Cap || Total(s.ResourceFee, s.Bid) > f.Ceiling {
				t.Fatalf("%+v under %+v", s, f)
			}
		}
	})
}

func TestNoOrderOfChargesOverspends(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		s := New(stellar.Testnet, nil, nil, Config{Key: keypair.Root("sponsor"), Budget: Budget{Hourly: 1000, CallerPercent: 50, CostlyPercent: 25}})
		s.funds.Store(&funds{exists: true, spendable: XLM})
		spent := newSpending()
		limits, granted := map[string]int64{"all": 1000, "costly": 250, "public": 500, "key": 500, "rich key": 2000}, map[string]int64{}
		limits["costly public"], limits["costly key"], limits["costly rich key"] = 125, 125, 250
		for range 40 {
			subject := rapid.SampledFrom([]string{"public", "key", "rich key"}).Draw(t, "subject")
			c := Charge{
				Share:  fair.Share{subject},
				Costly: rapid.Bool().Draw(t, "costly"), Stroops: rapid.Int64Range(1, 300).Draw(t, "stroops"),
			}
			if subject == "rich key" {
				c.SubjectBudget = limits[subject]
			}
			shares := []string{"all", subject}
			if c.Costly {
				shares = append(shares, "costly", "costly "+subject)
			}
			fits := !slices.ContainsFunc(shares, func(share string) bool { return granted[share]+c.Stroops > limits[share] })
			// Only the last fifth of a shared limit is ever kept from a subject, and not from a new one.
			owed := fits && (granted[subject] == 0 || granted["all"]+c.Stroops <= 800 && (!c.Costly || granted["costly"]+c.Stroops <= 200))
			err := s.Afford(spent, c)
			if err == nil && !fits || err != nil && owed || errors.Is(err, ErrFunds) {
				t.Fatalf("%+v after %v: %v", c, granted, err)
			}
			for _, share := range shares {
				if err == nil {
					granted[share] += c.Stroops
				}
			}
		}
	})
}

func TestHeavySpendersLeaveRoomForNewcomers(t *testing.T) {
	s := New(stellar.Testnet, nil, nil, Config{Key: keypair.Root("sponsor"), Budget: Budget{Hourly: 10 * XLM, CallerPercent: 50, CostlyPercent: 25}})
	s.funds.Store(&funds{exists: true, spendable: 100 * XLM})
	spent := newSpending()
	drain := func(share func(i int) fair.Share) (payments int) {
		for s.Afford(spent, Charge{Share: share(payments), Stroops: 40_000}) == nil {
			payments++
		}
		return payments
	}
	for _, tt := range []struct {
		who   string
		share func(int) fair.Share
		least int
	}{
		{"a keyless caller", func(int) fair.Share { return fair.Share{"public", "a", "own"} }, 800},
		{"another seller at its address", func(int) fair.Share { return fair.Share{"public", "a", "other"} }, 30},
		{"the first, with ever new recipients", func(i int) fair.Share { return fair.Share{"public", "a", strconv.Itoa(i)} }, 0},
		{"another address", func(int) fair.Share { return fair.Share{"public", "b", "own"} }, 30},
		{"a third address", func(int) fair.Share { return fair.Share{"public", "c", "own"} }, 30},
		{"a key", func(int) fair.Share { return fair.Share{"key:1"} }, 700},
		{"a second key", func(int) fair.Share { return fair.Share{"key:2"} }, 90},
		{"a third key", func(int) fair.Share { return fair.Share{"key:3"} }, 70},
	} {
		if got := drain(tt.share); got < tt.least {
			t.Errorf("%s made %d payments, want at least %d", tt.who, got, tt.least)
		}
	}
}

// A change to the derivation would strand every operator's channel reserves.
func TestChannelKeysNeverChange(t *testing.T) {
	config := Config{Key: keypair.Root("sponsor"), Channels: 2}
	testnet, pubnet := New(stellar.Testnet, nil, nil, config).Signers(), New(stellar.Pubnet, nil, nil, config).Signers()
	if testnet[1] != "GDN4JHSMJPE75SHLQGYDXHR3VAJ3VP5KQPXP7UGPHTNCEYM7MK7ORNL4" || testnet[1] == testnet[2] || testnet[1] == pubnet[1] {
		t.Errorf("testnet %v, pubnet %v", testnet, pubnet)
	}
}

func TestFindingsSayWhatToDo(t *testing.T) {
	s := New(stellar.Pubnet, nil, nil, Config{Key: keypair.Root("sponsor"), Channels: 4, Reserve: 5 * XLM, MinBalance: 25 * XLM, Budget: Budget{Hourly: XLM}})
	for want, report := range map[string]Report{
		"":                           {Exists: true, Spendable: 25 * XLM, Channels: ChannelCounts{Wanted: 4, Open: 4}},
		"Create it with at least 30": {Channels: ChannelCounts{Wanted: 4}},
		"Send it at least 5 XLM":     {Exists: true, Spendable: 20 * XLM, Channels: ChannelCounts{Wanted: 4, Open: 4}},
		"souk channels grow 4":       {Exists: true, Spendable: 99 * XLM, Channels: ChannelCounts{Wanted: 4, Open: 3}},
		"being refused":              {Exists: true, Spendable: 99 * XLM, SpentLastHour: XLM, Channels: ChannelCounts{Wanted: 4, Open: 4}},
	} {
		advice := ""
		for _, finding := range s.Findings(report) {
			advice += finding.Advice
		}
		if !strings.Contains(advice, want) || (advice == "") != (want == "") {
			t.Errorf("%+v: got %q, want %q", report, advice, want)
		}
	}
}

func TestAFailingStepHoldsUpNoOtherContract(t *testing.T) {
	seen := &survey{contracts: []ContractReport{{next: &contractStep{what: "first"}}, {next: &contractStep{what: "second"}}}}
	var upkeep contractUpkeep
	var tried []string
	for ledger := range uint32(30) {
		if step := upkeep.choose(seen.steps(false), ledger); step != nil {
			tried = append(tried, step.what+" at "+strconv.Itoa(int(ledger)))
		}
	}
	if want := []string{"first at 0", "second at 2", "first at 6", "second at 14"}; !slices.Equal(tried, want) {
		t.Errorf("got %q, want %q", tried, want)
	}
}
