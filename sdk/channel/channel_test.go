package channel

import (
	"encoding/hex"
	"errors"
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/stellar"
)

var update = flag.Bool("update", false, "rewrite the results in docs/batch-settlement.md")

const page = "../../docs/batch-settlement.md"

var vectorsBlock = regexp.MustCompile("(?s)## Test vectors.*?```json\n(.*?)\n```")

type vectors struct {
	Network   stellar.Network `json:"network"`
	WasmHash  string          `json:"wasmHash"`
	Deployer  stellar.Address `json:"deployer"`
	Contract  stellar.Address `json:"settlementContract"`
	PayerSeed ID              `json:"payerSeed"`
	Config    Config          `json:"channelConfig"`
	Vouchers  []struct {
		Voucher Voucher `json:"voucher"`
		Message string  `json:"message"`
	} `json:"vouchers"`
	Deposit struct {
		Nonce      int64  `json:"nonce,string"`
		Expiration uint32 `json:"expirationLedger"`
		Deposit
	} `json:"deposit"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The test works out every result from the page's inputs, and the page must say the same.
func TestVectorsInTheManual(t *testing.T) {
	text := string(must(os.ReadFile(page)))
	block := vectorsBlock.FindStringSubmatch(text)[1]
	var v vectors
	if err := json.Unmarshal([]byte(block), &v); err != nil || len(v.Vouchers) == 0 {
		t.Fatalf("the page has no vectors: %v", err)
	}
	payer, session := must(keypair.FromRawSeed(v.PayerSeed)), DeriveSessionKey(v.PayerSeed[:])
	v.WasmHash, v.Contract = Code.String(), Address(v.Network, v.Deployer)
	v.Config.Payer, v.Config.PayerAuthorizer = stellar.MustAddress(payer.Address()), session.Address()
	c := New(v.Network, v.Contract, v.Config)
	for i := range v.Vouchers {
		one := &v.Vouchers[i]
		one.Voucher.ChannelID = c.ID
		one.Voucher, one.Message = session.Sign(one.Voucher), hex.EncodeToString(one.Voucher.Message())
		if read, err := ParsePayload(c.Payload(one.Voucher).JSON()); err != nil || !c.Signed(read.Voucher) || read.Config != c.Config {
			t.Errorf("voucher %d reads back as %+v (%v)", i, read, err)
		}
	}
	entry := c.Deposit(v.Deposit.Amount).Authorization(stellar.CredentialsV1, v.Deposit.Nonce, v.Deposit.Expiration)
	if err := v.Network.Sign(&entry, payer); err != nil {
		t.Fatal(err)
	}
	v.Deposit.Deposit = *must(c.DepositPayload(v.Vouchers[0].Voucher, v.Deposit.Amount, entry)).Deposit
	if _, err := v.Deposit.Entry(c); err != nil {
		t.Error("the deposit's authorization is", err)
	}

	want := string(must(json.Marshal(v, jsontext.WithIndent("  "))))
	if *update {
		if err := os.WriteFile(page, []byte(strings.Replace(text, block, want, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if block != want {
		t.Errorf("%s should say:\n%s", page, want)
	}
}

var session = NewSessionKey([32]byte{7})

func someChannel() Channel {
	return New(stellar.Testnet, stellar.ContractAddress([32]byte{1}), Config{
		Payer: stellar.AccountAddress([32]byte{2}), PayerAuthorizer: session.Address(), Receiver: stellar.AccountAddress([32]byte{3}),
		ReceiverAuthorizer: stellar.AccountAddress([32]byte{4}), Token: stellar.ContractAddress([32]byte{5}), WithdrawDelay: 900,
	})
}

func someVoucher(maxClaimable, ceiling int64) Voucher {
	return session.Sign(Voucher{ChannelID: someChannel().ID, MaxClaimable: Units(maxClaimable), CallID: NewCallID(time.Now(), Units(ceiling))})
}

func TestAVoucherIsBoundToItsNetworkContractChannelAndNonce(t *testing.T) {
	c, v := someChannel(), someVoucher(10, 10)
	salted := c.Config
	salted.Salt[0] = 1
	for _, other := range []Channel{New(stellar.Pubnet, c.Contract, c.Config), New(stellar.Testnet, c.Token, c.Config), New(stellar.Testnet, c.Contract, salted)} {
		moved := v
		if moved.ChannelID = other.ID; other.Signed(v) || other.Signed(moved) {
			t.Errorf("it is good in channel %s", other.ID)
		}
	}
	reopened := v
	if reopened.RefundNonce++; !c.Signed(v) || c.Signed(reopened) {
		t.Error("it must be good for its own nonce alone")
	}
}

func TestParsePayloadRefusesOtherForms(t *testing.T) {
	good := string(someChannel().Payload(someVoucher(10, 10)).JSON())
	for _, change := range [][2]string{
		{`"voucher",`, `"claim",`}, {`"voucher",`, `"refund",`}, {`"voucher",`, `"deposit",`},
		{`"voucher",`, `"deposit","deposit":{"amount":"0"},`}, {`"voucher",`, `"voucher","deposit":{"amount":"1"},`}, {`"voucher",`, `"voucher","amount":"1",`},
		{`"10"`, `"-10"`}, {`"10"`, `10`}, {`"10"`, `"010"`}, {`"10"`, `"` + strings.Repeat("9", 39) + `"`},
		{`"salt":"00`, `"salt":"0x00`}, {`:900`, `:2592001`}, {`"payer":`, `"other":`},
		{someChannel().Receiver.String(), stellar.MuxedAddress([32]byte{3}, 1).String()}, {someChannel().Receiver.String(), someChannel().Payer.String()},
	} {
		if _, err := ParsePayload([]byte(strings.Replace(good, change[0], change[1], 1))); err == nil {
			t.Errorf("accepted %s for %s", change[1], change[0])
		}
	}
}

func TestADepositAuthorizesNothingElse(t *testing.T) {
	c, other := someChannel(), someChannel()
	other.Receiver = stellar.AccountAddress([32]byte{9})
	byStranger, withTheft := c.Deposit(Units(5)), c.Deposit(Units(5))
	byStranger.Signer = other.Receiver
	withTheft.Tree = stellar.Authorized(withTheft.Args, c.DepositTransfer(Units(5)).Call(), c.DepositTransfer(Units(1)).Call())
	for i, call := range []Call{c.Deposit(Units(6)), other.Deposit(Units(5)), c.InitiateWithdraw(), byStranger, withTheft} {
		if _, err := must(c.DepositPayload(Voucher{}, Units(5), call.Authorization(stellar.CredentialsV2, 1, 1))).Deposit.Entry(c); err == nil {
			t.Errorf("accepted call %d", i)
		}
	}
}

func TestAChargeOfZeroIsWritten(t *testing.T) {
	if got := string(encode(Receipt{Charged: new(Amount)})); !strings.Contains(got, `"chargedAmount":"0"`) || strings.Contains(string(encode(Receipt{})), "chargedAmount") {
		t.Errorf("got %s", got)
	}
}

func TestTallyBelievesNoReceiptThatRaisesIt(t *testing.T) {
	var tally Tally
	for _, tt := range []struct{ charged, cumulative, want int64 }{
		{7, 7, 7},
		{11, 18, 17},  // above the ceiling, so it counts as the ceiling
		{1, 5000, 18}, // a higher total is ignored
		{1, 9, 9},     // a lower one is taken
	} {
		v := tally.Next(ID{}, Units(10), time.Now())
		tally.Charge(v, &Receipt{CommitmentID: v.CallID, Charged: new(Units(tt.charged)), State: Snapshot{Charged: Units(tt.cumulative)}})
		if tally.Owed().Cmp(Units(tt.want)) != 0 {
			t.Errorf("after %+v it owes %s", tt, tally.Owed())
		}
	}
}

func TestTallyChecksACorrection(t *testing.T) {
	genuine, forged := someVoucher(70, 10), someVoucher(70, 10)
	forged.MaxClaimable = Units(90)
	for _, tt := range []struct {
		name          string
		charged, want int64
		nonce         uint32
		proof         *Voucher
		err           error
	}{
		{"within its own voucher", 65, 65, 0, &genuine, nil},
		{"what the chain shows", 20, 20, 0, nil, nil},
		{"no voucher", 65, 20, 0, nil, ErrUnproven},
		{"past its own voucher", 71, 20, 0, &genuine, ErrUnproven},
		{"a forged voucher", 80, 20, 0, &forged, ErrUnproven},
		{"a voucher from before the channel closed", 65, 20, 1, &genuine, ErrUnproven},
	} {
		correction := Correction{State: &Snapshot{Charged: Units(tt.charged), State: State{RefundNonce: tt.nonce}}}
		if v := tt.proof; v != nil {
			correction.Voucher = &VoucherState{v.MaxClaimable, v.CallID, v.Signature}
		}
		var tally Tally
		err := tally.Correct(someChannel(), State{TotalClaimed: Units(20), RefundNonce: tt.nonce}, correction)
		if !errors.Is(err, tt.err) || tally.Owed().Cmp(Units(tt.want)) != 0 {
			t.Errorf("%s: it owes %s (%v)", tt.name, tally.Owed(), err)
		}
	}
}

func TestCorrectionsCannotMakeParallelCallsCostMoreThanTheirCeilings(t *testing.T) {
	const calls, ceiling = 8, 10
	c := someChannel()
	var tally Tally
	var inFlight []Voucher
	for range calls {
		inFlight = append(inFlight, session.Sign(tally.Next(c.ID, Units(ceiling), time.Now())))
	}
	// The seller refuses each call in turn, and says that all of the latest voucher has been charged.
	for range 2 * calls {
		latest := inFlight[calls-1]
		tally.Release(inFlight[0])
		if err := tally.Correct(c, State{}, Correction{&Snapshot{Charged: latest.MaxClaimable}, &VoucherState{latest.MaxClaimable, latest.CallID, latest.Signature}}); err != nil {
			t.Fatal(err)
		}
		again := session.Sign(tally.Again(c.ID, Units(ceiling), time.Now()))
		if inFlight = append(inFlight[1:], again); again.MaxClaimable.Exceeds(Units(calls * ceiling)) {
			t.Fatalf("signed for %s", again.MaxClaimable)
		}
	}
}

func FuzzParsePayload(f *testing.F) {
	c := someChannel()
	f.Add([]byte(c.Payload(someVoucher(10, 0)).JSON()))
	f.Add([]byte(must(c.DepositPayload(someVoucher(10, 10), Units(5), c.Deposit(Units(5)).Authorization(stellar.CredentialsV1, 1, 1))).JSON()))
	f.Fuzz(func(t *testing.T, raw []byte) {
		p, err := ParsePayload(raw)
		if err != nil {
			return
		}
		parsed := New(stellar.Testnet, c.Contract, p.Config)
		if parsed.Signed(p.Voucher); p.Deposit != nil {
			_, _ = p.Deposit.Entry(parsed)
		}
		if again, err := ParsePayload(p.JSON()); err != nil || string(again.Voucher.Message()) != string(p.Voucher.Message()) {
			t.Errorf("it reads back as %+v (%v)", again, err)
		}
	})
}
