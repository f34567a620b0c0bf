package exact_test

import (
	"math/big"
	"os"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/oracle"
)

// accepting reads a call as a payment, under a policy that accepts its token.
func accepting(invoke xdr.InvokeHostFunctionOp) (*scheme.Payment, error) {
	transfer, _ := stellar.TransferOf(*invoke.HostFunction.InvokeContract)
	lax := policy
	lax.Assets = []stellar.Asset{{Contract: transfer.Asset.String()}}
	return lax.Check(requestFor(transfer, stellar.CallEnvelope(*invoke.HostFunction.InvokeContract, invoke.Auth...)), ours)
}

// judgeSimulation gives the verdict on a node's answer alone, without the checks that come before it.
func judgeSimulation(t *testing.T, invoke xdr.InvokeHostFunctionOp, simulation protocol.SimulateTransactionResponse, customToken bool) error {
	t.Helper()
	if simulation.Error != "" {
		transfer, _ := stellar.TransferOf(*invoke.HostFunction.InvokeContract)
		diagnostics, err := stellar.DecodeAll[xdr.DiagnosticEvent](simulation.EventsXDR)
		if err != nil {
			t.Fatal(err)
		}
		refusal, _ := scheme.Diagnose(transfer, scheme.Failure{Text: simulation.Error, Diagnostics: diagnostics, CustomToken: customToken})
		return refusal
	}
	p, err := accepting(invoke)
	if err != nil {
		return err
	}
	resources, err := scheme.Resources(&simulation)
	if err != nil {
		return err
	}
	_, err = p.Scheme.CheckEffects(p, &simulation, resources)
	return err
}

var hostVerdicts = map[string][]string{
	"":                                 {"signature expires before the next ledger"},
	x402.CodeEventWrongAsset:           {"smart account moves another balance"},
	x402.CodeEventNotTransfer:          {"issuer pays, which is a mint", "issuer is paid, which is a burn"},
	x402.CodePayerTrustlineMissing:     {"payer has no trustline"},
	x402.CodeRecipientTrustlineMissing: {"recipient has no trustline", "recipient has no account"},
	x402.CodeRecipientTrustlineFull:    {"recipient is full"},
	x402.CodeAccountMissing:            {"payer has no account", "recipient has no account and gets too little XLM"},
	x402.CodeTokenRejected:             {"payer is short of a Wasm token"},
	x402.CodeSmartAccountRejected:      {"smart account refuses", "smart account's signature is forged", "smart account does not exist"},
	x402.CodeNonceUsed:                 {"nonce is spent", "nonce is spent in a Wasm token"},
	x402.CodeExpired:                   {"signature has expired"},
	x402.CodeExpirationTooFar:          {"signature lasts too long"},
	x402.CodeUnauthorizedInvocation:    {"authorization is for another amount", "authorization is missing"},
	x402.CodeTrustlineNotAuthorized: {
		"payer is frozen", "smart account is frozen", "recipient is frozen", "recipient contract needs the issuer's approval",
	},
	x402.CodeInsufficientFunds: {
		"payer is short", "payer's funds are on offer", "payer would spend its XLM reserve", "smart account is short", "smart account has no balance",
	},
	x402.CodeInvalidSignature: {
		"signature is forged", "signature is by a stranger", "signature is by a disabled master key", "signature is for another network",
		"signature is for the other credential type", "signature is void", "signatures weigh too little", "signatures are out of order",
	},
}

func TestRealHostsAnswersAreNamed(t *testing.T) {
	want := map[string]string{}
	for code, names := range hostVerdicts {
		for _, name := range names {
			want[name] = code
		}
	}
	for name, c := range oracle.Named() {
		code, listed := want[name]
		if !listed && !strings.HasPrefix(name, "good") {
			continue
		}
		delete(want, name)
		if err := judgeSimulation(t, c.Invoke(), c.Enforcing, strings.Contains(name, "Wasm")); codeOf(err) != code {
			t.Errorf("%s: got %v, want %q\n%s", name, err, code, c.Enforcing.Error)
		}
	}
	if len(want) > 0 {
		t.Errorf("the host was not asked about %v", want)
	}
}

func TestRealHostAgreesOnEverySignatureRefusedWithoutIt(t *testing.T) {
	refused := 0
	for i, c := range oracle.Load().Cases {
		if p, err := accepting(c.Invoke()); err == nil && p.CheckSignature() != nil {
			if refused++; c.Enforcing.Error == "" {
				t.Errorf("case %d: the host accepts a signature that we refuse", i)
			}
		}
	}
	if refused == 0 {
		t.Error("no case has a bad signature")
	}
}

func TestBalancesAloneGiveTheSameVerdictAsEvents(t *testing.T) {
	passed := 0
	for i, c := range oracle.Load().Cases {
		if c.Enforcing.Error != "" {
			continue
		}
		silent := c.Enforcing
		silent.EventsXDR = nil
		with, without := judgeSimulation(t, c.Invoke(), c.Enforcing, false), judgeSimulation(t, c.Invoke(), silent, false)
		if (with == nil) != (without == nil) {
			t.Errorf("case %d %s: %v with events, %v without", i, c.Name, with, without)
		}
		if with == nil {
			passed++
		}
	}
	if passed < 50 {
		t.Errorf("only %d cases passed", passed)
	}
}

func TestPayerBalanceIsReadFromTheRealHost(t *testing.T) {
	for _, name := range []string{"good", "good in XLM", "good from a smart account", "good in a Wasm token"} {
		c := oracle.Named()[name]
		p, _ := accepting(c.Invoke())
		resources, _ := scheme.Resources(&c.Enforcing)
		if balance, _ := p.Scheme.CheckEffects(p, &c.Enforcing, resources); balance == nil || balance.Cmp(p.Amount) <= 0 {
			t.Errorf("%s: the payer of %s held %v", name, p.Amount, balance)
		}
	}
}

func TestEvents(t *testing.T) {
	event := func(contract *stellar.Address, data xdr.ScVal, name string, parties ...stellar.Address) xdr.DiagnosticEvent {
		body := xdr.ContractEventV0{Topics: []xdr.ScVal{stellar.SymbolVal(name)}, Data: data}
		for _, party := range parties {
			body.Topics = append(body.Topics, party.ScVal())
		}
		e := xdr.ContractEvent{Type: xdr.ContractEventTypeContract, Body: xdr.ContractEventBody{V0: &body}}
		if contract != nil {
			e.ContractId = contract.ScAddress().ContractId
		}
		return xdr.DiagnosticEvent{InSuccessfulContractCall: true, Event: e}
	}
	amount := stellar.AmountVal(payment.Amount)
	muxedBy := func(id xdr.ScVal) xdr.ScVal {
		return stellar.MapVal(xdr.ScMapEntry{Key: stellar.SymbolVal("amount"), Val: amount}, xdr.ScMapEntry{Key: stellar.SymbolVal("to_muxed_id"), Val: id})
	}
	good := event(&usdc, amount, "transfer", buyer, seller)
	undone := good
	undone.InSuccessfulContractCall = false

	for code, cases := range map[string][][]xdr.DiagnosticEvent{
		"": {{good}, {undone, good}, {event(&otherToken, amount, "spent"), good}},
		x402.CodeEventNotTransfer: {
			{good, event(&usdc, amount, "approve")}, {good, event(&otherToken, amount, "burn", buyer)},
			{event(&usdc, amount, "transfer")}, {event(&usdc, muxedBy(scval.String("\x00")), "transfer", buyer, seller)},
		},
		x402.CodeEventMissingContract: {{event(nil, amount, "transfer", buyer, seller)}},
		x402.CodeEventWrongAsset:      {{event(&otherToken, amount, "transfer", buyer, seller)}},
		x402.CodeNoTransferEvents:     {{}, {undone}},
		x402.CodeMultipleTransfers:    {{good, good}},
		x402.CodeEventWrongFrom:       {{event(&usdc, amount, "transfer", stranger, seller)}},
		x402.CodeEventWrongTo: {
			{event(&usdc, amount, "transfer", buyer, stranger)},
			{event(&usdc, muxedBy(xdr.ScVal{Type: xdr.ScValTypeScvU64, U64: new(xdr.Uint64)}), "transfer", buyer, seller)},
		},
		x402.CodeEventWrongAmount: {{event(&usdc, stellar.AmountVal(big.NewInt(99)), "transfer", buyer, seller)}},
	} {
		for i, events := range cases {
			if err := scheme.OneTransfer(payment).CheckEvents(events); codeOf(err) != code {
				t.Errorf("case %d: got %v, want %q", i, err, code)
			}
		}
	}
}

func readRecording(t *testing.T, name string, into any) {
	t.Helper()
	data, err := os.ReadFile(sharedtest.Path(t, "data/stellar-recordings/"+name))
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecordedPaymentsPass(t *testing.T) {
	for _, name := range []string{
		"x402-client/transfer-signed.json", "x402-testnet/horizon-tx-rail402-exact.json", "x402-testnet/horizon-tx-exact-candidate.json",
	} {
		var recording struct {
			Tx       string `json:"tx"`
			Envelope string `json:"envelope_xdr"`
		}
		readRecording(t, name, &recording)
		var envelope xdr.TransactionEnvelope
		if err := xdr.SafeUnmarshalBase64(recording.Tx+recording.Envelope, &envelope); err != nil {
			t.Fatal(err)
		}
		p, err := accepting(*envelope.Operations()[0].Body.InvokeHostFunctionOp)
		if err == nil {
			err = p.CheckSignature()
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRecordedSimulationsAreJudged(t *testing.T) {
	for name, code := range map[string]string{"transfer-contract-account.json": "", "transfer-error-account-missing.json": x402.CodeAccountMissing} {
		var recording struct {
			Result protocol.SimulateTransactionResponse `json:"result"`
		}
		readRecording(t, "simulate/"+name, &recording)
		simulation := recording.Result
		diagnostics, err := stellar.DecodeAll[xdr.DiagnosticEvent](simulation.EventsXDR)
		if err != nil {
			t.Fatal(err)
		}
		// The first event is the trace of the call itself.
		trace := diagnostics[0].Event.Body.V0
		call := xdr.InvokeContractArgs{
			ContractAddress: stellar.ContractAddress([32]byte(*trace.Topics[1].Bytes)).ScAddress(), FunctionName: "transfer", Args: **trace.Data.Vec,
		}
		transfer, _ := stellar.TransferOf(call)
		if simulation.Error == "" {
			err = scheme.OneTransfer(transfer).CheckEvents(diagnostics)
		} else {
			err, _ = scheme.Diagnose(transfer, scheme.Failure{Text: simulation.Error, Diagnostics: diagnostics})
		}
		if codeOf(err) != code {
			t.Errorf("%s: got %v, want %q", name, err, code)
		}
		if _, err := scheme.Resources(&simulation); simulation.RestorePreamble != nil && codeOf(err) != x402.CodeArchivedState {
			t.Errorf("%s has a restore preamble, and got %v", name, err)
		}
	}
}
