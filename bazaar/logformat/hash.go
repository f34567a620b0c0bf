package logformat

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"
)

// A Hash is a SHA-256 sum, written in lower-case hexadecimal.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText writes the hash in hexadecimal.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reads a hash in hexadecimal.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return fmt.Errorf("a hash has 64 hexadecimal digits, not %d", len(text))
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// Digest hashes bytes that the log refers to but does not hold: canonical
// content, a payment demand, or a stellar.toml.
func Digest(data []byte) Hash { return sha256.Sum256(data) }

// LeafHash is a leaf's hash in the Merkle tree (RFC 6962), and what the next
// version of the listing names as Previous.
func LeafHash(leaf []byte) Hash { return Hash(tlog.RecordHash(leaf)) }

// Canonical returns v as RFC 8785 JSON. That form rounds numbers to float64,
// so store and serve these very bytes: then the digest covers all that is shown.
func Canonical(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("encode canonical JSON: %w", err)
	}
	if err := (*jsontext.Value)(&data).Canonicalize(); err != nil {
		return nil, fmt.Errorf("encode canonical JSON: %w", err)
	}
	return data, nil
}
