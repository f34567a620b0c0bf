package bazaar

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/x402"
)

// What a payment did to the catalog, when it was not rejected.
const (
	CodeCataloged          Code = "cataloged"
	CodeRecorded           Code = "recorded"
	CodeAwaitingSettlement Code = "awaiting_settlement"
	CodeInProgress         Code = "cataloging_in_progress"
	CodeAwaitingOrigin     Code = "awaiting_origin_verification"
)

// Why a payment cataloged nothing, although its metadata passed the rules.
const (
	CodeOwnerConflict    Code = "bazaar_owner_conflict"
	CodeRateLimited      Code = "bazaar_rate_limited"
	CodeSettlementReused Code = "bazaar_settlement_reused"
	CodeUnavailable      Code = "bazaar_catalog_unavailable"
	CodeBlocked          Code = "bazaar_blocked"
)

const (
	maxHeaderBytes = 4096
	maxReasonChars = 300
	statusRejected = "rejected"
)

// An Outcome is the bazaar member of the EXTENSION-RESPONSES header.
type Outcome struct {
	Status         string    `json:"status"`
	Code           Code      `json:"code"`
	Reason         string    `json:"reason,omitzero"`
	RejectedReason string    `json:"rejectedReason,omitzero"`
	ListingID      uuid.UUID `json:"listingId,omitzero"`
	Version        int       `json:"version,omitzero"`
	Dropped        []string  `json:"dropped,omitempty"`
}

// outcomeOf returns the outcome for a code whose reason is always the same.
func outcomeOf(code Code) Outcome {
	switch code {
	case CodeCataloged, CodeRecorded:
		return Outcome{Status: "success", Code: code}
	case CodeAwaitingSettlement:
		return Outcome{Status: "processing", Code: code, Reason: "The resource is cataloged when this payment settles."}
	case CodeInProgress:
		return Outcome{Status: "processing", Code: code, Reason: "The payment settled, and cataloging goes on in the background."}
	case CodeAwaitingOrigin:
		return Outcome{Status: "processing", Code: code,
			Reason: "Souk now asks the resource for its own 402, and publishes what that says. GET /discovery/resources/{listingId} shows the result."}
	default:
		return rejected(&Problem{Code: code, Reason: rejectionReasons[code]})
	}
}

var rejectionReasons = map[Code]string{
	CodeOwnerConflict:    "The resource is listed under another payTo. It moves to this one if its own 402 names this payTo and no longer the other.",
	CodeRateLimited:      "An hourly quota of new listings was used up. A later payment lists the resource.",
	CodeSettlementReused: "This payment has already been used to catalog another resource.",
	CodeUnavailable:      "The catalog's store could not be reached. Souk tries again by itself, and so does any later payment.",
	CodeBlocked:          "The operator of this catalog has blocked the listing, its host or its payTo account.",
}

func rejected(p *Problem) Outcome {
	// The fix is what the seller needs most, so a long reason is cut to make room for it.
	room := max(maxReasonChars/2, maxReasonChars-len(p.Fix)-1)
	return Outcome{Status: statusRejected, Code: p.Code, RejectedReason: strings.TrimSpace(shorten.End(p.Reason, room) + " " + p.Fix)}
}

// header encodes the outcome within the size that every HTTP client accepts.
func (o Outcome) header() string {
	o.Reason, o.RejectedReason = shorten.End(o.Reason, maxReasonChars), shorten.End(o.RejectedReason, maxReasonChars)
	if value := o.encode(); len(value) <= maxHeaderBytes {
		return value
	}
	return Outcome{Status: o.Status, Code: o.Code, ListingID: o.ListingID, Version: o.Version}.encode()
}

func (o Outcome) encode() string {
	// Only invalid UTF-8 could fail here, and the option replaces it.
	header, _ := x402.EncodeHeader(map[string]Outcome{rules.ExtensionKey: o}, jsontext.AllowInvalidUTF8(true))
	return header
}
