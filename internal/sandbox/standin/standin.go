// Package standin holds Go functions that act as Souk's own contracts do, since the sandbox runs no Wasm.
// test/oracle holds each to its Wasm on the real host.
package standin

import (
	"crypto/sha256"

	"github.com/stellar/go-stellar-sdk/xdr"

	batchcontract "github.com/souk402/souk/facilitator/batch/contract"
	uptocontract "github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// All is the stand-ins, by the hash of their Wasm.
var All = map[xdr.Hash]soroban.Contract{
	sha256.Sum256(uptocontract.Wasm):  upto,
	sha256.Sum256(batchcontract.Wasm): batch,
}
