// Package oracle holds what the real Soroban host answered to a seeded series
// of token transfers.
//
// The Rust program beside it produced the answers. This package's tests compare
// the sandbox with them, and other packages' tests can judge them directly.
package oracle

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"sync"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"
)

//go:embed testdata/host.json.gz
var compressed []byte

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

// A Case is a transfer and what the host made of it.
type Case struct {
	Question
	Outcome
}

// A Question is a transfer as the host is given it.
type Question struct {
	// Name says what is special about the transfer. Random ones have none.
	Name string `json:"name,omitempty"`
	// Ledger is the one it is simulated in. It is applied in the next.
	Ledger uint32 `json:"ledger"`
	// Operation is an InvokeHostFunctionOp.
	Operation string `json:"operation"`
	RecordV2  bool   `json:"recordV2"`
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

// An Outcome is the host's answers to one transfer.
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

// Load returns the committed recording. It is shared, so do not change it.
var Load = sync.OnceValue(func() *Recording {
	var recording Recording
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		err = json.UnmarshalRead(reader, &recording)
	}
	if err != nil {
		panic(err)
	}
	return &recording
})

// Named returns the cases that have a name.
func Named() map[string]Case {
	cases := map[string]Case{}
	for _, c := range Load().Cases {
		if c.Name != "" {
			cases[c.Name] = c
		}
	}
	return cases
}
