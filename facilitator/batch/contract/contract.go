// Package contract holds the contract of the batch-settlement scheme, as facilitator/build-contracts builds it from src.
package contract

import _ "embed"

// Wasm is the contract's code. Do not change it.
//
//go:embed batch.wasm
var Wasm []byte
