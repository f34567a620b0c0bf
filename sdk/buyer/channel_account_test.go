package buyer

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

var (
	sessionKey  = channel.NewSessionKey([32]byte{1})
	someChannel = channel.Channel{ID: channel.ID{2}, Config: channel.Config{PayerAuthorizer: sessionKey.Address(), Token: stellar.MustAddress(stellar.Testnet.USDC)}}
	noon        = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
)

func accountWith(balance, claimed int64) *ChannelAccount {
	a := new(ChannelAccount)
	a.observe(reading{State: channel.State{Balance: channel.Units(balance), TotalClaimed: channel.Units(claimed)}, ledger: 10, at: noon})
	return a
}

// claiming is a correction which says that all of a voucher has been charged.
func claiming(v channel.Voucher) channel.Correction {
	return channel.Correction{
		State:   &channel.Snapshot{ChannelID: v.ChannelID, State: channel.State{RefundNonce: v.RefundNonce}, Charged: v.MaxClaimable},
		Voucher: &channel.VoucherState{SignedMaxClaimable: v.MaxClaimable, CallID: v.CallID, Signature: v.Signature},
	}
}

func TestNoSellerGetsAVoucherForMoreThanTheCallsCeilings(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		account, now := accountWith(1<<40, 0), noon
		var ceilings channel.Amount
		var signed, inFlight, refused []channel.Voucher
		sign := func(ceiling channel.Amount, first bool) {
			now = now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, time.Second, -time.Second, time.Hour}).Draw(t, "pause"))
			account.endDeadCalls(now)
			v := sessionKey.Sign(account.next(someChannel.ID, ceiling, first, now))
			if signed, inFlight = append(signed, v), append(inFlight, v); v.MaxClaimable.Exceeds(ceilings) {
				t.Fatalf("signed for %s, after calls of %s", v.MaxClaimable, ceilings)
			}
		}
		take := func(t *rapid.T, from *[]channel.Voucher) channel.Voucher {
			if len(*from) == 0 {
				t.Skip()
			}
			i := rapid.IntRange(0, len(*from)-1).Draw(t, "call")
			v := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return v
		}
		t.Repeat(map[string]func(*rapid.T){
			"call": func(t *rapid.T) {
				ceiling := channel.Units(rapid.Int64Range(1, 9).Draw(t, "ceiling"))
				ceilings = ceilings.Add(ceiling)
				sign(ceiling, true)
			},
			"try again": func(t *rapid.T) { sign(take(t, &refused).CallID.Ceiling(), false) },
			"serve": func(t *rapid.T) {
				v, charge := take(t, &inFlight), channel.Units(rapid.Int64Range(0, 9).Draw(t, "charge"))
				total := channel.Units(rapid.Int64Range(0, 200).Draw(t, "total"))
				account.end(v, false, &channel.Receipt{CommitmentID: v.CallID, Charged: &charge, State: channel.Snapshot{Charged: total}})
			},
			"refuse, with a proof or a redemption": func(t *rapid.T) {
				v := take(t, &inFlight)
				proof, state := rapid.SampledFrom(signed).Draw(t, "proof"), account.OnChain
				if rapid.Bool().Draw(t, "redeemed") {
					state.TotalClaimed = state.TotalClaimed.Max(proof.MaxClaimable)
				}
				account.end(v, true, nil)
				account.observe(reading{State: state, ledger: 10, at: now})
				if refused = append(refused, v); account.correct(someChannel, claiming(proof)) != nil {
					t.Fatal("the buyer's own voucher was not recognised")
				}
			},
			"lose the account": func(*rapid.T) {
				onChain := account.OnChain
				account, inFlight, refused = new(ChannelAccount), nil, nil
				account.observe(reading{State: onChain, ledger: 10, at: now})
			},
			"close, and open again": func(t *rapid.T) {
				if len(inFlight) > 0 || len(signed) == 0 {
					t.Skip()
				}
				state := account.OnChain
				state.TotalClaimed = state.TotalClaimed.Max(rapid.SampledFrom(signed).Draw(t, "claimed").MaxClaimable)
				state.RefundNonce, signed = state.RefundNonce+1, nil
				account.observe(reading{State: state, ledger: 10, at: now})
			},
		})
	})
}

// A seller says that nothing is owed, so that its proof of the calls that were missed would seem to add them again.
func TestMissedCallsRaiseTheLimitOnce(t *testing.T) {
	t.Parallel()
	price, now := channel.Units(10), noon
	call := func(a *ChannelAccount, first bool) channel.Voucher {
		now = now.Add(time.Second)
		return sessionKey.Sign(a.next(someChannel.ID, price, first, now))
	}
	lost := accountWith(1000, 100)
	for range 2 {
		lost.end(call(lost, true), false, nil)
	}
	highest := call(lost, true) // for 130

	account := accountWith(1000, 100)
	v := call(account, true)
	account.end(v, false, &channel.Receipt{CommitmentID: v.CallID, Charged: &price})
	account.end(call(account, true), true, nil)
	if err := account.correct(someChannel, claiming(highest)); err != nil || account.Tally.Limit.Exceeds(channel.Units(150)) {
		t.Errorf("after calls of 150, the limit is %s (%v)", account.Tally.Limit, err)
	}
}

// The seller refuses each account's calls with the other's highest voucher.
func TestTwoAccountsWithOneKeyCountACallTwiceAtMost(t *testing.T) {
	t.Parallel()
	const calls, price = 20, 10
	accounts, now := []*ChannelAccount{accountWith(1<<30, 0), accountWith(1<<30, 0)}, noon
	var highest channel.Voucher
	sign := func(account *ChannelAccount, first bool) {
		now = now.Add(time.Millisecond)
		if v := sessionKey.Sign(account.next(someChannel.ID, channel.Units(price), first, now)); v.MaxClaimable.Exceeds(highest.MaxClaimable) {
			highest = v
		}
	}
	for i := range calls {
		sign(accounts[2*i/calls], true)
	}
	for i := range (maxVouchers - 1) * calls {
		account := accounts[i%2]
		account.end(highest, true, nil) // Every call has this ceiling.
		if err := account.correct(someChannel, claiming(highest)); err != nil {
			t.Fatal(err)
		}
		sign(account, false)
	}
	if highest.MaxClaimable.Exceeds(channel.Units(2 * calls * price)) {
		t.Errorf("signed for %s, after calls of %d", highest.MaxClaimable, calls*price)
	}
}

func TestAnAccountThatMissedCallsIsCorrectedAtOnce(t *testing.T) {
	t.Parallel()
	price := channel.Units(10)
	for name, tt := range map[string]struct {
		known, missed int
		skew          time.Duration // of the clock under which the missed calls were signed
	}{
		"lost after one call":         {0, 1, 0},
		"restored from a call ago":    {5, 1, 0},
		"restored from long ago":      {5, 50, 0},
		"used under a different time": {5, 2, time.Minute},
	} {
		now := noon
		call := func(a *ChannelAccount, first bool, skew time.Duration) channel.Voucher {
			now = now.Add(time.Second)
			return sessionKey.Sign(a.next(someChannel.ID, price, first, now.Add(skew)))
		}
		behind := accountWith(1000, 0)
		for range tt.known {
			behind.end(call(behind, true, 0), false, nil)
		}
		ahead, highest := *behind, channel.Voucher{}
		for range tt.missed {
			highest = call(&ahead, true, tt.skew)
			ahead.end(highest, false, nil)
		}
		behind.end(call(behind, true, 0), true, nil)
		err := behind.correct(someChannel, claiming(highest))
		if got, want := call(behind, false, 0).MaxClaimable, highest.MaxClaimable.Add(price); err != nil || got.Cmp(want) != 0 {
			t.Errorf("%s: signed for %s, want %s: %v", name, got, want, err)
		}
	}
}

func TestALaggingNodeIsIgnoredButAResetIsNot(t *testing.T) {
	t.Parallel()
	account := accountWith(100, 40)
	if account.observe(reading{ledger: 9, at: noon.Add(time.Second)}); account.Left().Cmp(channel.Units(60)) != 0 {
		t.Errorf("after an older ledger, %s is left", account.Left())
	}
	if account.observe(reading{ledger: 2, at: noon.Add(time.Hour), onPubnet: true}); account.Left().Cmp(channel.Units(60)) != 0 {
		t.Errorf("after a stalled node of pubnet, %s is left", account.Left())
	}
	if account.observe(reading{ledger: 2, at: noon.Add(time.Hour)}); !account.Left().IsZero() || !account.Tally.Owed().IsZero() {
		t.Errorf("after a reset, %s is left and %s owed", account.Left(), account.Tally.Owed())
	}
}

func TestTheCallsOfADeadProcessCountOnceAtTheirCeilings(t *testing.T) {
	t.Parallel()
	account, price := accountWith(100, 0), channel.Units(10)
	abandoned := account.next(someChannel.ID, price, true, noon)
	account.endDeadCalls(noon.Add(time.Hour))
	account.end(account.next(someChannel.ID, price, true, noon.Add(time.Hour)), false, nil)
	if account.end(abandoned, false, nil); !account.Tally.InFlight.IsZero() || account.Tally.Charged.Cmp(channel.Units(20)) != 0 {
		t.Errorf("got %+v", account.Tally)
	}
}
