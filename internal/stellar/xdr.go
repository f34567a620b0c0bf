package stellar

import (
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/stellar/go-stellar-sdk/xdr"
)

var encoders = sync.Pool{New: func() any { return xdr.NewEncodingBuffer() }}

// Encode64 is xdr.MarshalBase64 without its garbage.
func Encode64(value xdr.EncoderTo) (string, error) {
	encoder, _ := encoders.Get().(*xdr.EncodingBuffer)
	defer encoders.Put(encoder)
	return encoder.MarshalBase64(value)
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
