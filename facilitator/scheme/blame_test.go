package scheme_test

import (
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/oracle"
)

// A wallet's __check_auth can try a call to another asset and ignore its failure,
// which stays in the log.
func TestWalletCannotPutItsFailureOnTheRecipient(t *testing.T) {
	logOf := func(name string) []xdr.DiagnosticEvent {
		log, err := stellar.DecodeAll[xdr.DiagnosticEvent](oracle.Named()[name].Enforcing.EventsXDR)
		if err != nil {
			t.Fatal(err)
		}
		return log
	}
	ignored := logOf("recipient is full")
	for i := range ignored {
		ignored[i].Event.ContractId = &xdr.ContractId{1}
	}
	short := oracle.Named()["smart account is short"]
	transfer, _ := stellar.TransferOf(*short.Invoke().HostFunction.InvokeContract)

	refusal, blamed := scheme.Diagnose(transfer, scheme.Failure{Diagnostics: append(ignored, logOf("smart account is short")...)})
	if refusal.Code != x402.CodeInsufficientFunds || blamed != transfer.From {
		t.Errorf("got %v, and blamed %s", refusal, blamed)
	}
}
