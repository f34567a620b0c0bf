package oracle

import (
	"math/big"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// These tests judge the real Wasm, by the real host's answers alone.
var batchRecording = sync.OnceValue(func() *Recording { return Read("batch-settlement") })

func TestChannelsRefuseEachTrick(t *testing.T) {
	cases := batchRecording().Named()
	for _, call := range slices.Concat(namedChannelCalls, lateChannelCalls) {
		c := cases[call.name]
		if good := call.failure == ""; c.landed() != good || !good && !strings.HasPrefix(c.Enforcing.Error, "HostError: "+call.failure) {
			t.Errorf("%s: success on the real host is %v\n%s", call.name, c.landed(), c.Enforcing.Error)
		}
	}
}

func fieldOf(value xdr.ScVal, name string) xdr.ScVal {
	field, _ := stellar.Field(value, name)
	return field
}

func channelIn(config xdr.ScVal) channel.Channel {
	address := func(name string) stellar.Address { return addressOf(fieldOf(config, name).MustAddress()) }
	return channel.New(stellar.Testnet, channelsAddress(), channel.Config{
		Payer: address("payer"), PayerAuthorizer: stellar.AccountAddress([32]byte(fieldOf(config, "payer_authorizer").MustBytes())),
		Receiver: address("receiver"), ReceiverAuthorizer: address("receiver_authorizer"), Token: address("token"),
		WithdrawDelay: uint32(fieldOf(config, "withdraw_delay").MustU32()), Salt: channel.Salt(fieldOf(config, "salt").MustBytes()),
	})
}

// Whatever lands, each channel's change is accounted for by transfers to its own two parties, and by a voucher of its payer's.
func TestChannelsPayOnlyTheirPartiesAndOnlyWhatWasSigned(t *testing.T) {
	states, landed := map[channel.ID]channel.State{}, map[xdr.ScSymbol]int{}
	for i, c := range batchRecording().Cases {
		if !c.landed() || c.Invoke().HostFunction.InvokeContract == nil {
			continue
		}
		call, written := c.Invoke().HostFunction.InvokeContract, writtenChannels(t, c)
		landed[call.FunctionName]++
		// A payer's call is given a config, which stands here as a claim with no voucher.
		claims := []xdr.ScVal{scval.Struct(scval.Field("config", call.Args[0]))}
		switch call.FunctionName {
		case "claim":
			claims, _ = scval.Items(call.Args[1])
		case "refund":
			claims = call.Args[1:2]
		}
		gains := netGains(c)
		for _, claim := range claims {
			ch := channelIn(fieldOf(claim, "config"))
			before, after := states[ch.ID], written[ch.ID]
			gains.add(ch.Token, ch.Receiver, before.TotalClaimed.Sub(after.TotalClaimed).Int())
			gains.add(ch.Token, ch.Payer, after.Balance.Sub(before.Balance).Int())
			gains.add(ch.Token, ch.Contract, before.Escrow().Sub(after.Escrow()).Int())
			if problem := judgeChange(ch, call.FunctionName, claim, before, after, closeTime(c.Ledger+1).Unix()); problem != "" {
				t.Errorf("case %d %s: from %+v to %+v", i, problem, before, after)
			}
			if delete(written, ch.ID); c.Keep {
				states[ch.ID] = after
			}
		}
		if len(gains) > 0 || len(written) > 0 {
			t.Errorf("case %d also moves %v, and writes %v", i, gains, written)
		}
	}
	t.Log(landed)
	if len(landed) != 5 || landed["claim"] < 40 || landed["refund"] < 10 || landed["finalize_withdraw"] < 5 {
		t.Errorf("too few cases landed to prove much: %v", landed)
	}
}

func judgeChange(ch channel.Channel, function xdr.ScSymbol, claim xdr.ScVal, before, after channel.State, now int64) (problem string) {
	closed := function == "refund" || function == "finalize_withdraw"
	switch {
	case before.TotalClaimed.Exceeds(after.TotalClaimed) || after.TotalClaimed.Exceeds(after.Balance):
		return "overdraws the channel"
	case closed && (after.RefundNonce != before.RefundNonce+1 || !after.Escrow().IsZero()):
		return "does not close the channel"
	case !closed && (after.RefundNonce != before.RefundNonce || before.Balance.Exceeds(after.Balance)):
		return "refunds the payer"
	case function == "finalize_withdraw" && (before.WithdrawRequestedAt == 0 || now < before.WithdrawRequestedAt+int64(ch.WithdrawDelay)):
		return "withdraws early"
	case function != "refund" && after.TotalClaimed.Cmp(before.TotalClaimed) == 0:
		return ""
	}
	v := channel.Voucher{
		ChannelID: ch.ID, RefundNonce: before.RefundNonce, MaxClaimable: channel.NewAmount(scval.BigInt(fieldOf(claim, "max_claimable"))),
		CallID: channel.CallID(fieldOf(claim, "call_id").MustBytes()), Signature: channel.Signature(fieldOf(claim, "signature").MustBytes()),
	}
	if !ch.Signed(v) || v.IsRefund() != closed || after.TotalClaimed.Exceeds(v.MaxClaimable) {
		return "does what the payer did not sign for"
	}
	return ""
}

func writtenChannels(t *testing.T, c Case) map[channel.ID]channel.State {
	states := map[channel.ID]channel.State{}
	for _, entry := range c.Applied.Written {
		data := decode[xdr.LedgerEntry](entry.XDR).Data.ContractData
		if data == nil || !data.Contract.Equals(channelsAddress().ScAddress()) {
			continue
		}
		state, ok := channel.StateIn(data.Val)
		if !ok || data.Durability != xdr.ContractDataDurabilityPersistent {
			t.Fatalf("the contract keeps %s in %s storage", scval.Text(data.Val), data.Durability)
		}
		states[channel.ID(data.Key.MustBytes())] = state
	}
	return states
}

// gains holds, by token and holder, the amounts that are not zero.
type gains map[[2]stellar.Address]*big.Int

func (g gains) add(token, holder stellar.Address, amount *big.Int) {
	key := [2]stellar.Address{token, holder}
	if g[key] == nil {
		g[key] = new(big.Int)
	}
	if g[key].Add(g[key], amount).Sign() == 0 {
		delete(g, key)
	}
}

func netGains(c Case) gains {
	net := gains{}
	for _, event := range c.events() {
		if transfer, ok := landing.TransferIn(event); ok {
			net.add(transfer.Asset, transfer.From, new(big.Int).Neg(transfer.Amount))
			net.add(transfer.Asset, transfer.To, transfer.Amount)
		}
	}
	return net
}

func TestAChannelCostsATwentiethOfAThousandPayments(t *testing.T) {
	const ledgerBytes = 266_240
	cases, fees := batchRecording().Named(), map[string]int64{}
	exact, _ := cost(Named()["good"])
	for _, name := range []string{"first opening in a token", "opening", "top-up", "reopening", "claim", "claim of the most channels", "refund"} {
		fee, size := cost(cases[name])
		t.Logf("%s: %d stroops (%.1f exact payments), %d bytes", name, fee, float64(fee)/float64(exact), size)
		if fees[name] = fee; size > ledgerBytes/10 {
			t.Errorf("%s takes over a tenth of a ledger", name)
		}
	}
	if life := fees["opening"] + fees["claim"] + fees["refund"]; life*20 > exact*1000 {
		t.Errorf("a channel's life costs %d stroops, and a thousand exact payments %d", life, exact*1000)
	}
}
