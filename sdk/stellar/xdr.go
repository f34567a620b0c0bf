package stellar

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"sync"

	"strings"

	"github.com/stellar/go-stellar-sdk/xdr"
)

var encoders = sync.Pool{New: func() any { return xdr.NewEncodingBuffer() }}

// Encode64 is xdr.MarshalBase64 without its garbage.
func Encode64(value xdr.EncoderTo) (string, error) {
	encoder, _ := encoders.Get().(*xdr.EncodingBuffer)
	defer encoders.Put(encoder)
	return encoder.MarshalBase64(value)
}

// Decode64 is xdr.SafeUnmarshalBase64 without its stream, at half the cost.
func Decode64(encoded string, into any) error {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil {
		err = xdr.SafeUnmarshal(raw, into)
	}
	if err != nil {
		return fmt.Errorf("decode %T: %w", into, err)
	}
	return nil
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
	encoder, _ := encoders.Get().(*xdr.EncodingBuffer)
	defer encoders.Put(encoder)
	data, err := encoder.UnsafeMarshalBinary(value)
	if err != nil {
		return [32]byte{}, fmt.Errorf("encode %T: %w", value, err)
	}
	return sha256.Sum256(data), nil
}

// IsHash reports whether text is a transaction hash: 64 lower-case hexadecimal digits.
func IsHash(text string) bool { return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "" }
