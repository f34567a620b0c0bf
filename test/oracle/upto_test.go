package oracle

import (
	"cmp"
	"math/big"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
)

// These tests judge the real Wasm, by the real host's answers alone.
var uptoRecording = sync.OnceValue(func() *Recording { return Read("upto") })

func (c Case) landed() bool { return c.Applied != nil && c.Applied.Successful }

func (c Case) events() []xdr.ContractEvent {
	outcome := soroban.Outcome{Diagnostics: must(stellar.DecodeAll[xdr.DiagnosticEvent](c.Applied.Diagnostics))}
	return outcome.Events()
}

func TestUptoRefusesEachAttack(t *testing.T) {
	const unauthorized = "Error(Auth, InvalidAction)"
	want := map[string]string{
		"charge is above the ceiling": upto.AmountOutOfRange, "charge is zero": upto.AmountOutOfRange, "charge is negative": upto.AmountOutOfRange,
		"window has not begun": upto.NotYetValid, "window has ended before the signature": upto.Expired,
		"window has ended":                       "Error(Auth, InvalidInput)",
		"first payment is replayed for the rest": "Error(Auth, ExistingValue)",
		"smart account refuses":                  unauthorized,
	}
	cases := uptoRecording().Named()
	for _, s := range namedSettlements {
		c := cases[s.name]
		good := strings.HasPrefix(s.name, "good") || strings.HasPrefix(s.name, "issuer") || s.from == "leaky wallet"
		failure := "Error(Contract, #1" // the token's
		if s.attack != honest {
			failure = unauthorized
		}
		if c.landed() != good || !good && !strings.HasPrefix(c.Enforcing.Error, "HostError: "+cmp.Or(want[s.name], failure)) {
			t.Errorf("%s: success on the real host is %v\n%s", s.name, c.landed(), c.Enforcing.Error)
		}
	}
}

func TestUptoMovesTheChargeAndLeavesNothing(t *testing.T) {
	settled := 0
	for i, c := range uptoRecording().Cases {
		if !c.landed() || c.Invoke().HostFunction.InvokeContract == nil {
			continue
		}
		settled++
		op := c.Invoke()
		payer := stellar.ParseAuth(op.Auth)[0]
		terms, charge := must(upto.TermsOf(payer)), scval.BigInt(op.HostFunction.InvokeContract.Args[7])
		if charge.Sign() <= 0 || charge.Cmp(terms.Ceiling) > 0 || c.Ledger+1 < terms.ValidAfter || c.Ledger+1 > terms.Deadline {
			t.Errorf("case %d: %s was settled in ledger %d under %+v", i, charge, c.Ledger+1, terms)
		}
		if addressOf(scval.Account(c.source())) != terms.Facilitator && !stellar.ParseAuth(op.Auth)[1].IsSigned() {
			t.Errorf("case %d was settled without the facilitator", i)
		}
		checkTransfers(t, i, c, terms, charge)
		checkLeftovers(t, i, c, terms, payer.Nonce)
	}
	if settled < randomSettlements/4 {
		t.Errorf("only %d cases settled", settled)
	}
}

func checkTransfers(t *testing.T, i int, c Case, terms upto.Terms, charge *big.Int) {
	issuers := []stellar.Address{accountOf("issuer"), accountOf("strict issuer")}
	if slices.Contains(issuers, terms.From) || slices.Contains(issuers, terms.To.Base()) {
		return // An issuer mints and burns.
	}
	var made []stellar.Transfer
	for _, event := range c.events() {
		transfer, ok := landing.TransferIn(event)
		// The leaky wallet makes a transfer of its own while it checks the signature.
		if ok && made != nil || ok && landing.SameTransfer(transfer, terms.Transfers(charge)[0]) {
			made = append(made, transfer)
		}
	}
	if want := terms.Transfers(charge); !slices.EqualFunc(made, want, landing.SameTransfer) {
		t.Errorf("case %d makes the transfers %v, not %v", i, made, want)
	}
}

func checkLeftovers(t *testing.T, i int, c Case, terms upto.Terms, nonce int64) {
	written := map[ledger.ID]xdr.ScVal{}
	for _, entry := range c.Applied.Written {
		if data := decode[xdr.LedgerEntry](entry.XDR); data.Data.ContractData != nil {
			written[ledger.IDOf(must(data.LedgerKey()))] = data.Data.ContractData.Val
			if data.Data.ContractData.Contract.Equals(terms.Contract.ScAddress()) {
				t.Errorf("case %d writes to the contract's own storage", i)
			}
		}
	}
	token, self := terms.Asset.ScAddress(), terms.Contract.ScAddress()
	if allowance, ok := scval.Member(written[ledger.IDOf(soroban.AllowanceKey(token, terms.From.ScAddress(), self))], "amount"); !ok || scval.BigInt(allowance).Sign() != 0 {
		t.Errorf("case %d leaves an allowance of %s", i, scval.Text(allowance))
	}
	if balance, ok := scval.Member(written[ledger.IDOf(ledger.DataKey(token, soroban.BalanceKey(self)))], "amount"); ok && scval.BigInt(balance).Sign() != 0 {
		t.Errorf("case %d leaves %s in the contract", i, scval.Text(balance))
	}
	if _, ok := written[ledger.IDOf(ledger.NonceKey(terms.From.ScAddress(), xdr.Int64(nonce)))]; !ok {
		t.Errorf("case %d does not spend its nonce", i)
	}
}

// cost returns what a case is charged, in stroops, and its bytes in a ledger, when it is sent as Souk sends it:
// with ledger bounds, signed by a channel account and by the operation's source, inside a fee bump at the lowest bid.
func cost(c Case) (fee int64, size int) {
	op, data := c.Invoke(), decode[xdr.SorobanTransactionData](c.Enforcing.TransactionDataXDR)
	tx := xdr.Transaction{
		SourceAccount: xdr.MustMuxedAddress(key("channel").Address()),
		Cond:          xdr.Preconditions{Type: xdr.PreconditionTypePrecondV2, V2: &xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{}}},
		Operations:    []xdr.Operation{soroban.HostOperation(op.HostFunction, op.Auth...)},
		Ext:           xdr.TransactionExt{V: 1, SorobanData: &data},
	}
	envelope := sandbox.Sign(passphrase, tx, key("channel"))
	if c.Source != "" {
		tx.Operations[0].SourceAccount = new(xdr.MustMuxedAddress(c.source().Address()))
		envelope = sandbox.Sign(passphrase, tx, key("channel"), key("facilitator"))
	}
	size = len(ledger.Encode(envelope))
	emitted := len(ledger.Encode(scval.Void()))
	for _, event := range c.events() {
		emitted += len(ledger.Encode(event))
	}
	const inclusion, feePerEventsKB = 200, 5000
	eventsFee := int64(emitted*feePerEventsKB+1023) / 1024
	return soroban.NonRefundableFee(xdr.OperationTypeInvokeHostFunction, &data, size) + eventsFee + c.Applied.RentFee + inclusion, size
}

func TestUptoCostsLittleMoreThanExact(t *testing.T) {
	const ledgerBytes = 266_240
	cases := uptoRecording().Named()
	exactFee, exactSize := cost(Named()["good"])
	t.Logf("exact: %d stroops, %d bytes, %d in a ledger", exactFee, exactSize, ledgerBytes/exactSize)
	for _, name := range []string{"good repeat payment", "good first payment", "good from a smart account", "good to a muxed account"} {
		fee, size := cost(cases[name])
		t.Logf("%s: %d stroops (%.2f times), %d bytes, %d in a ledger", name, fee, float64(fee)/float64(exactFee), size, ledgerBytes/size)
	}
	if fee, size := cost(cases["good repeat payment"]); fee*10 > exactFee*16 || ledgerBytes/size < 100 {
		t.Errorf("a repeat payment takes %d stroops and %d bytes: over 1.6 times exact's %d, or a hundredth of a ledger", fee, size, exactFee)
	}
}
