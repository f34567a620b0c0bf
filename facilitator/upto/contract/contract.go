// Package contract holds the upto scheme's settlement contract, as facilitator/build-contracts builds it from src.
package contract

import _ "embed"

// Wasm is the contract's code. Do not change it.
//
//go:embed upto.wasm
var Wasm []byte
