package oracle

import (
	"crypto/sha256"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
)

// The sandbox estimates instructions and the rent on code, so they may differ by this much. Everything else must be equal.
const tolerance = 0.3

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func decode[Value any](text string) Value {
	var value Value
	err := xdr.SafeUnmarshalBase64(text, &value)
	return must(value, err)
}

// series are the recordings. Each adds what it needs to a new world, and returns its questions.
var series = map[string]func(*world) []Question{
	"transfers":        (*world).questions,
	"upto":             (*world).uptoQuestions,
	"batch-settlement": (*world).batchQuestions,
}

func TestRecordingAsksTodaysQuestions(t *testing.T) {
	for name, ask := range series {
		recording := Read(name)
		w := newWorld(recording.Wasm)
		same := slices.EqualFunc(ask(w), recording.Cases, func(q Question, c Case) bool { return reflect.DeepEqual(q, c.Question) })
		if !same || !slices.Equal(w.entries(), recording.Entries) {
			t.Errorf("the cases have changed; run: go test -tags slow ./test/oracle -run RealHosts/%s -update", name)
		}
	}
}

func TestNamesSayWhichCasesSucceed(t *testing.T) {
	alsoGood := []string{"smart account moves another balance", "issuer pays, which is a mint", "issuer is paid, which is a burn"}
	for name, c := range Named() {
		want := strings.HasPrefix(name, "good") || slices.Contains(alsoGood, name)
		if got := c.Applied != nil && c.Applied.Successful; got != want {
			t.Errorf("%s: success on the real host is %v\n%s", name, got, c.Enforcing.Error)
		}
	}
}

func TestAssetContractsHaveTheRealInstances(t *testing.T) {
	recording := Load()
	w := newWorld(recording.Wasm)
	for i, asset := range w.assets {
		instance := w.draft.Edit(ledger.InstanceKey(scval.Contract(w.host.AssetContract(asset))))
		if got := ledger.Base64(instance.Data); got != recording.Instances[i] {
			t.Errorf("%s:\n got %s\nwant %s", asset.StringCanonical(), got, recording.Instances[i])
		}
	}
}

func TestSandboxAgreesWithTheRealHost(t *testing.T) {
	for name, ask := range series {
		t.Run(name, func(t *testing.T) {
			recording := Read(name)
			w := newWorld(recording.Wasm)
			ask(w)
			w.compare(t, recording)
		})
	}
}

func (w *world) compare(t *testing.T, recording *Recording) {
	verdicts := map[string]int{}
	for i, c := range recording.Cases {
		if c.Renew != nil || c.Invoke().HostFunction.Wasm != nil {
			w.compareUpkeep(t, c)
			continue
		}
		op, source := c.Invoke(), c.source()
		enforce := soroban.Invocation{Operation: soroban.HostOperation(op.HostFunction, op.Auth...).Body, Source: source}
		record := soroban.Invocation{Operation: soroban.HostOperation(op.HostFunction).Body, Source: source, Mode: soroban.Record, RecordV2: c.RecordV2}
		agree := func(step string, got, want []string) {
			if !slices.Equal(got, want) {
				t.Errorf("case %d %q, %s:\nsandbox: %s\n   host: %s", i, c.Name, step, difference(got, want), difference(want, got))
			}
		}
		recorded := sandbox.SimulationReply(w.host.Simulate(w.draft, c.Ledger, closeTime(c.Ledger), record), c.Ledger)
		agree("recording", describe(*recorded, true), describe(c.Recording, true))
		simulation := w.host.Simulate(w.draft, c.Ledger, closeTime(c.Ledger), enforce)
		agree("enforcing", describe(*sandbox.SimulationReply(simulation, c.Ledger), false), describe(c.Enforcing, false))
		verdict, _, _ := strings.Cut(c.Enforcing.Error, "\n")
		verdicts[verdict]++
		if c.Applied == nil || simulation.Failure != nil {
			continue
		}
		want := decode[xdr.SorobanTransactionData](c.Enforcing.TransactionDataXDR).Resources.Instructions
		if got := simulation.Data.Resources.Instructions; !near(got, want) {
			t.Errorf("case %d %q: %d instructions, where the host takes %d", i, c.Name, got, want)
		}
		agree("applying", describeApplied(w.apply(c, enforce, &simulation.Data)), describeApplied(*c.Applied))
	}
	t.Logf("%d cases: %v", len(recording.Cases), verdicts)
	if verdicts[""] < len(recording.Cases)/4 || len(verdicts) < 10 {
		t.Errorf("the cases are too one-sided to prove much: %v", verdicts)
	}
}

// closeTime is when a ledger closes on the real host's chain.
func closeTime(sequence uint32) time.Time { return time.Unix(int64(sequence)*5, 0) }

func (q Question) source() xdr.AccountId {
	if q.Source == "" {
		return xdr.AccountId{Ed25519: &xdr.Uint256{}}
	}
	return decode[xdr.AccountId](q.Source)
}

// compareUpkeep compares an upload, an extension or a restoration. The sandbox estimates the rent on code, as it does instructions.
func (w *world) compareUpkeep(t *testing.T, c Case) {
	var invocation soroban.Invocation
	switch keys := must(stellar.DecodeAll[xdr.LedgerKey](c.Renew)); {
	case c.Renew == nil:
		invocation.Operation = soroban.HostOperation(c.Invoke().HostFunction).Body
	case c.ExtendTo > 0:
		invocation.Footprint.ReadOnly = keys
		invocation.Operation = xdr.OperationBody{Type: xdr.OperationTypeExtendFootprintTtl, ExtendFootprintTtlOp: &xdr.ExtendFootprintTtlOp{ExtendTo: xdr.Uint32(c.ExtendTo)}}
	default:
		invocation.Footprint.ReadWrite = keys
		invocation.Operation = xdr.OperationBody{Type: xdr.OperationTypeRestoreFootprint, RestoreFootprintOp: &xdr.RestoreFootprintOp{}}
	}
	got, want := w.host.Simulate(w.draft, c.Ledger, closeTime(c.Ledger), invocation).Data, decode[xdr.SorobanTransactionData](c.Enforcing.TransactionDataXDR)
	t.Logf("%s: %d stroops", c.Name, want.ResourceFee)
	hasCode := slices.ContainsFunc(slices.Concat(want.Resources.Footprint.ReadOnly, want.Resources.Footprint.ReadWrite),
		func(key xdr.LedgerKey) bool { return key.ContractCode != nil })
	if hasCode && near(got.ResourceFee, want.ResourceFee) && near(got.Resources.Instructions, want.Resources.Instructions) {
		got.ResourceFee, got.Resources.Instructions = want.ResourceFee, want.Resources.Instructions
	}
	if ledger.Base64(got) != ledger.Base64(want) {
		t.Errorf("%s:\nsandbox: %+v\n   host: %+v", c.Name, got, want)
	}
}

func near[Number xdr.Int64 | xdr.Uint32](got, want Number) bool {
	return math.Abs(float64(got)-float64(want)) <= tolerance*float64(want)
}

func (w *world) apply(c Case, invocation soroban.Invocation, data *xdr.SorobanTransactionData) Applied {
	draft := ledger.NewDraft(w.draft, c.Ledger+1)
	draft.ClosedAt = closeTime(draft.Sequence)
	application := w.host.Apply(draft, invocation, data, math.MaxInt64)
	applied := Applied{Successful: application.Code == xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess, RentFee: application.RentFee}
	for _, event := range application.Diagnostics {
		applied.Diagnostics = append(applied.Diagnostics, ledger.Base64(event))
	}
	if !applied.Successful {
		return applied
	}
	for _, change := range draft.Changes {
		applied.Written = append(applied.Written, Entry{ledger.Base64(change.After.LedgerEntry), change.After.LiveUntil})
	}
	if c.Keep {
		w.draft.Merge(draft)
	}
	return applied
}

func difference(lines, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) }), "\n         ")
}

// describe lists a simulation's facts, one a line. A recording's nonces are random, so they are left out.
func describe(reply protocol.SimulateTransactionResponse, recording bool) []string {
	lines := append(strings.Split(reply.Error, "\n"), describeEvents(reply.EventsXDR)...)
	if reply.Error != "" {
		return lines
	}
	keyText := func(key xdr.LedgerKey) string {
		if data := key.ContractData; recording && data != nil && data.Key.NonceKey != nil {
			data.Key.NonceKey.Nonce = 0
		}
		return ledger.Base64(key)
	}
	data := decode[xdr.SorobanTransactionData](reply.TransactionDataXDR)
	instructionFee := (int64(data.Resources.Instructions)*7 + 9999) / 10_000
	lines = append(lines, fmt.Sprintf("returns %s, reads %d, writes %d, restores %v, costs %d and its instructions",
		*reply.Results[0].ReturnValueXDR, data.Resources.DiskReadBytes, data.Resources.WriteBytes, data.Ext.ResourceExt, reply.MinResourceFee-instructionFee))
	for i, key := range data.Resources.Footprint.ReadOnly {
		lines = append(lines, fmt.Sprint("read-only key ", i, ": ", keyText(key)))
	}
	for i, key := range data.Resources.Footprint.ReadWrite {
		lines = append(lines, fmt.Sprint("writable key ", i, ": ", keyText(key)))
	}
	for _, text := range *reply.Results[0].AuthXDR {
		entry := decode[xdr.SorobanAuthorizationEntry](text)
		if signed := soroban.Credentials(entry.Credentials); recording && signed != nil {
			signed.Nonce = 0
		}
		lines = append(lines, "auth "+ledger.Base64(entry))
	}
	var changes []string
	for _, change := range reply.StateChanges {
		if after := decode[xdr.LedgerEntry](*change.AfterXDR); !recording {
			changes = append(changes, change.Type.String()+" "+ledger.Base64(after.Data))
		}
	}
	return append(lines, slices.Sorted(slices.Values(changes))...)
}

func describeEvents(events []string) (lines []string) {
	for i, text := range events {
		diagnostic := decode[xdr.DiagnosticEvent](text)
		event := diagnostic.Event
		body := event.Body.V0
		lines = append(lines, fmt.Sprintf("event %d: %v %s %s (%.4x)", i, diagnostic.InSuccessfulContractCall,
			scval.Text(scval.Vec(body.Topics...)), scval.Text(body.Data), sha256.Sum256([]byte(text))))
	}
	return lines
}

func describeApplied(applied Applied) []string {
	var written []string
	for _, entry := range applied.Written {
		written = append(written, fmt.Sprint(ledger.Base64(decode[xdr.LedgerEntry](entry.XDR).Data), " until ", entry.LiveUntil))
	}
	slices.Sort(written)
	return slices.Concat([]string{fmt.Sprint("success ", applied.Successful, ", rent ", applied.RentFee)}, describeEvents(applied.Diagnostics), written)
}
