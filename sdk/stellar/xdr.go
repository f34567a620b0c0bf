package stellar

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// Decode64 is xdr.SafeUnmarshalBase64 without the two buffers that it allocates for each value.
func Decode64(encoded string, into any) error {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return err
	}
	return xdr.SafeUnmarshal(raw, into)
}

// DecodeAll decodes a list of base64 XDR values.
func DecodeAll[T any](encoded []string) ([]T, error) {
	values := make([]T, len(encoded))
	for i := range encoded {
		if err := Decode64(encoded[i], &values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func hash(value xdr.EncoderTo) ([32]byte, error) {
	data, err := xdr.NewEncodingBuffer().UnsafeMarshalBinary(value)
	if err != nil {
		return [32]byte{}, fmt.Errorf("encode %T: %w", value, err)
	}
	return sha256.Sum256(data), nil
}

// IsHash reports whether text is a transaction hash: 64 lower-case hexadecimal digits.
func IsHash(text string) bool { return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "" }

// SymbolVal returns a symbol as a contract value.
func SymbolVal(symbol string) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvSymbol, Sym: new(xdr.ScSymbol(symbol))}
}

// BytesVal returns bytes as a contract value.
func BytesVal(data []byte) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvBytes, Bytes: new(xdr.ScBytes(data))}
}

// U32Val returns a number as a contract value.
func U32Val(n uint32) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvU32, U32: new(xdr.Uint32(n))}
}

// VecVal returns a vector as a contract value.
func VecVal(items ...xdr.ScVal) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvVec, Vec: new(new(xdr.ScVec(items)))}
}

// MapVal returns a map as a contract value. The host demands rising key order.
func MapVal(entries ...xdr.ScMapEntry) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvMap, Map: new(new(xdr.ScMap(entries)))}
}

// Field returns what a map value holds under a symbol, as contracts store structs.
func Field(value xdr.ScVal, name string) (xdr.ScVal, bool) {
	entries, ok := value.GetMap()
	if !ok || entries == nil {
		return xdr.ScVal{}, false
	}
	for _, entry := range *entries {
		if key, ok := entry.Key.GetSym(); ok && string(key) == name {
			return entry.Val, true
		}
	}
	return xdr.ScVal{}, false
}
