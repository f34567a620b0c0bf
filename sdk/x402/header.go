package x402

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
)

// The protocol's headers. Each holds JSON in padded standard base64.
const (
	HeaderPaymentRequired    = "Payment-Required"    // seller to buyer: PaymentRequired
	HeaderPaymentSignature   = "Payment-Signature"   // buyer to seller: Payload
	HeaderPaymentResponse    = "Payment-Response"    // seller to buyer: SettleResponse
	HeaderExtensionResponses = "Extension-Responses" // facilitator to seller: an outcome per extension
)

// HeaderIdempotencyKey carries a seller's secret name for one settlement.
const HeaderIdempotencyKey = "Idempotency-Key"

// EncodeHeader returns v as the value of an x402 header.
func EncodeHeader(v any, opts ...json.Options) (string, error) {
	data, err := json.Marshal(v, opts...)
	if err != nil {
		return "", fmt.Errorf("encode header: %w", err)
	}
	return base64.StdEncoding.EncodeToString(data), nil
}

// DecodeBase64 returns the JSON in an x402 header. Stock clients do without the padding.
func DecodeBase64(value string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
}

// DecodeHeader reads the value of an x402 header into v.
func DecodeHeader(value string, v any, opts ...json.Options) error {
	data, err := DecodeBase64(value)
	if err != nil {
		return fmt.Errorf("not base64: %w", err)
	}
	if err := json.Unmarshal(data, v, opts...); err != nil {
		return fmt.Errorf("not the expected JSON: %w", err)
	}
	return nil
}
