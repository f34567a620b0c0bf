// Package oracle holds what the real Soroban host answered to seeded series
// of calls: one of token transfers, and one for each of Souk's contracts.
//
// The Rust program beside it produced the answers. This package's tests compare
// the sandbox with them, and other packages' tests can judge them directly.
package oracle

import (
	"bytes"
	"compress/gzip"
	"embed"
	"sync"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"
)

//go:embed testdata/*.json.gz
var files embed.FS

// A Recording is one run of the real host, on testnet's passphrase and settings. Strings hold base64 XDR.
type Recording struct {
	// Wasm is the assembled contracts, by name.
	Wasm map[string][]byte `json:"wasm"`
	// Instances are the LedgerEntryData of the asset contracts that the host deployed.
	Instances []string `json:"instances"`
	// Entries are the ledger that every named case starts from.
	Entries []Entry `json:"entries"`
	Cases   []Case  `json:"cases"`
}

// An Entry is a LedgerEntry, and the last ledger of its life if it has one.
type Entry struct {
	XDR       string `json:"xdr"`
	LiveUntil uint32 `json:"liveUntil"`
}

// A Case is a call and what the host made of it.
type Case struct {
	Question
	Outcome
}

// A Question is a call as the host is given it.
type Question struct {
	// Name says what is special about the call. Random ones have none.
	Name string `json:"name,omitempty"`
	// Ledger is the one it is simulated in. It is applied in the next.
	Ledger uint32 `json:"ledger"`
	// Operation is an InvokeHostFunctionOp.
	Operation string `json:"operation"`
	// Source is the operation's AccountId, if it is not the all-zero one.
	Source string `json:"source,omitempty"`
	// Renew, in place of an Operation, is LedgerKeys to extend by ExtendTo ledgers, or else to restore. That is only simulated.
	Renew    []string `json:"renew,omitempty"`
	ExtendTo uint32   `json:"extendTo,omitzero"`
	RecordV2 bool     `json:"recordV2"`
	// Keep lets later cases see its effects.
	Keep bool `json:"keep"`
}

// Invoke is the call and its authorization.
func (q Question) Invoke() xdr.InvokeHostFunctionOp {
	var op xdr.InvokeHostFunctionOp
	if err := xdr.SafeUnmarshalBase64(q.Operation, &op); err != nil {
		panic(err)
	}
	return op
}

// An Outcome is the host's answers to one call.
type Outcome struct {
	Recording protocol.SimulateTransactionResponse `json:"recording"`
	Enforcing protocol.SimulateTransactionResponse `json:"enforcing"`
	// Applied is nil when the enforcing simulation failed.
	Applied *Applied `json:"applied,omitempty"`
}

// Applied is the run on chain, within what the enforcing simulation declared.
type Applied struct {
	Successful bool `json:"successful"`
	// Diagnostics are DiagnosticEvents, the contracts' own events among them.
	Diagnostics []string `json:"diagnostics"`
	Written     []Entry  `json:"written"`
	RentFee     int64    `json:"rentFee"`
}

// Read returns a committed recording: "transfers", or a scheme's name for its contract.
func Read(series string) *Recording {
	var recording Recording
	compressed, _ := files.ReadFile("testdata/" + series + ".json.gz") // No bytes are no gzip.
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		err = json.UnmarshalRead(reader, &recording)
	}
	if err != nil {
		panic(err)
	}
	return &recording
}

// Load returns the recording of transfers. It is shared, so do not change it.
var Load = sync.OnceValue(func() *Recording { return Read("transfers") })

// Named returns the transfers that have a name.
func Named() map[string]Case { return Load().Named() }

// Named returns the cases that have a name.
func (r *Recording) Named() map[string]Case {
	cases := map[string]Case{}
	for _, c := range r.Cases {
		if c.Name != "" {
			cases[c.Name] = c
		}
	}
	return cases
}
