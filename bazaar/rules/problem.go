package rules

import "fmt"

// A Code names a cataloging rule or outcome. Sellers match on it, so it never changes.
type Code string

// The rules that a payment's metadata can break.
const (
	CodeUnsupportedVersion Code = "bazaar_unsupported_version"
	CodeExtensionMalformed Code = "bazaar_extension_malformed"
	CodeInfoUnsupported    Code = "bazaar_info_unsupported"
	CodeSchemaTooLarge     Code = "bazaar_schema_too_large"
	CodeSchemaExternal     Code = "bazaar_schema_external_reference"
	CodeSchemaInvalid      Code = "bazaar_schema_invalid"
	CodeInfoInvalid        Code = "bazaar_info_invalid"
	CodeSchemaTimeout      Code = "bazaar_schema_timeout"
	CodeResourceInvalid    Code = "bazaar_resource_invalid"
	CodeResourceUnsafe     Code = "bazaar_resource_unsafe"
	CodeSelfPayment        Code = "bazaar_self_payment"
)

var summaries = map[Code]string{
	CodeUnsupportedVersion: "The payment was not x402 version 2.",
	CodeExtensionMalformed: "The payment's bazaar extension was malformed.",
	CodeInfoUnsupported:    "The payment's bazaar extension described no request that can be listed.",
	CodeSchemaTooLarge:     "The schema or the example in the payment was too large.",
	CodeSchemaExternal:     "The schema in the payment referred to another document.",
	CodeSchemaInvalid:      "The schema in the payment was not valid.",
	CodeInfoInvalid:        "The example in the payment did not satisfy its schema.",
	CodeSchemaTimeout:      "The schema in the payment took too long to check.",
	CodeResourceInvalid:    "The payment's resource.url cannot be listed.",
	CodeResourceUnsafe:     "The payment's resource.url is not public.",
	CodeSelfPayment:        "The payer is the payTo account. A resource is listed only when someone else pays for it.",
}

// Summary explains one of the codes above without quoting the payment, as a Problem's
// Reason may. It is therefore safe to show to people other than the payment's sender.
func Summary(code Code) string { return summaries[code] }

// A Problem says which rule was broken, how, and what the seller can do about it.
type Problem struct {
	Code   Code   `json:"code,omitzero"`
	Reason string `json:"reason,omitzero"`
	Fix    string `json:"fix,omitzero"`
}

// NewProblem returns a problem whose reason is formatted as by fmt.Sprintf.
func NewProblem(code Code, fix, format string, args ...any) *Problem {
	return &Problem{Code: code, Reason: fmt.Sprintf(format, args...), Fix: fix}
}

func (p *Problem) Error() string { return string(p.Code) + ": " + p.Reason }
