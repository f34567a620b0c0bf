package scheme_test

import (
	"slices"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/oracle"
)

// A wallet's __check_auth can try a call and ignore its failure, which stays in the log. Where
// a scheme's contract asks for the authorization, that call can be to the very asset that is paid.
func TestWalletCannotPutItsFailureOnTheRecipient(t *testing.T) {
	logOf := func(name string) []xdr.DiagnosticEvent {
		log, err := stellar.DecodeAll[xdr.DiagnosticEvent](oracle.Named()[name].Enforcing.EventsXDR)
		if err != nil {
			t.Fatal(err)
		}
		return log
	}
	short := oracle.Named()["smart account is short"]
	transfer, _ := stellar.TransferOf(*short.Invoke().HostFunction.InvokeContract)
	emittedBy := func(contract stellar.Address) []xdr.DiagnosticEvent {
		log := logOf("recipient is full")
		for i := range log {
			log[i].Event.ContractId = contract.ScAddress().ContractId
		}
		return log
	}

	for name, tried := range map[string]stellar.Address{"another asset": stellar.ContractAddress(xdr.ContractId{1}), "the same asset": transfer.Asset} {
		// The host repeats the error in the name of the wallet that tried the call.
		log := slices.Concat(emittedBy(tried), emittedBy(transfer.From), logOf("smart account is short"))
		refusal, blamed := scheme.Diagnose(transfer, scheme.Failure{Diagnostics: log})
		if refusal.Code != x402.CodeInsufficientFunds || blamed != transfer.From {
			t.Errorf("%s: got %v, and blamed %s", name, refusal, blamed)
		}
	}
}

func TestALogThatAWalletCutShortBlamesNobody(t *testing.T) {
	// Each of these is an error that a wallet can cause, ignore, and leave as the last in the log.
	blamedForAnAccount := 0
	for name, recorded := range oracle.Named() {
		call := recorded.Invoke().HostFunction.InvokeContract
		log, err := stellar.DecodeAll[xdr.DiagnosticEvent](recorded.Enforcing.EventsXDR)
		if err != nil || call == nil {
			continue
		}
		transfer, ok := stellar.TransferOf(*call)
		if !ok {
			continue
		}
		if _, blamed := scheme.Diagnose(transfer, scheme.Failure{Diagnostics: log}); blamed != transfer.To.Base() {
			continue
		}
		blamedForAnAccount++
		transfer.From = stellar.ContractAddress(xdr.ContractId{2})
		if _, blamed := scheme.Diagnose(transfer, scheme.Failure{Diagnostics: log}); blamed != (stellar.Address{}) {
			t.Errorf("%s: blamed %s", name, blamed)
		}
	}
	if blamedForAnAccount == 0 {
		t.Error("no recorded case blames a recipient")
	}
}
