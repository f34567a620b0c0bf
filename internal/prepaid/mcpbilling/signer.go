package mcpbilling

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	algorithm     = "HMAC-SHA256"
	statusSuccess = "success"
)

// A Receipt is the operator's signed statement that a call was made and what it cost.
type Receipt struct {
	ID         string `json:"receipt_id"`
	ToolID     string `json:"tool_id"`
	ToolName   string `json:"tool_name,omitempty"`
	Agent      string `json:"agent_id"`
	Provider   string `json:"provider_id"`
	Timestamp  string `json:"timestamp"`
	DurationMS int64  `json:"duration_ms"`
	Microcents int64  `json:"cost_microcents"`
	Status     string `json:"status"`
	Signature  string `json:"signature"`
	VerifyURL  string `json:"verify_url,omitempty"`
}

func newReceiptID() string {
	var random [8]byte
	rand.Read(random[:])
	return "rcpt_" + hex.EncodeToString(random[:])
}

func timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func (r Receipt) signedFields() []string {
	return []string{r.ID, r.ToolID, r.Agent, r.Provider, r.Timestamp, strconv.FormatInt(r.Microcents, 10), r.Status}
}

func (r Receipt) canonical() string { return strings.Join(r.signedFields(), "|") }

// A signer is the secret that receipts are signed with.
type signer string

// Sign returns a receipt's signature.
func (s signer) Sign(r Receipt) string {
	mac := hmac.New(sha256.New, []byte(s))
	mac.Write([]byte(r.canonical()))
	return hex.EncodeToString(mac.Sum(nil))
}

func (s signer) signed(r Receipt) bool { return hmac.Equal([]byte(s.Sign(r)), []byte(r.Signature)) }

// A Verdict says whether a submitted receipt is ours, and if not, why.
type Verdict struct {
	Valid   bool     `json:"valid"`
	Reason  string   `json:"reason"`
	Missing []string `json:"missing,omitempty"`
	Checked struct {
		Canonical string `json:"canonical"`
		Algorithm string `json:"algorithm"`
	} `json:"checked"`
	VerifiedAt string `json:"verified_at"`
}

var (
	receiptID       = regexp.MustCompile(`^rcpt_[0-9a-f]{16,}$`)
	signatureFormat = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Verify checks a receipt's form and signature, without reading the database.
func (s signer) Verify(submitted jsontext.Value, now time.Time) Verdict {
	r, missing := readReceipt(submitted)
	verdict := Verdict{Missing: missing, VerifiedAt: timestamp(now)}
	verdict.Checked.Algorithm = algorithm
	if len(missing) == 0 || missing[0] == "signature" {
		verdict.Checked.Canonical = r.canonical()
	}
	switch {
	case len(missing) > 0:
		verdict.Reason = "missing_fields"
	case strings.Contains(strings.Join(r.signedFields(), ""), "|"):
		verdict.Reason = "ambiguous_fields"
	case !receiptID.MatchString(r.ID):
		verdict.Reason = "bad_receipt_id"
	case !signatureFormat.MatchString(r.Signature):
		verdict.Reason = "bad_signature_format"
	case !s.signed(r):
		verdict.Reason = "signature_mismatch"
	default:
		verdict.Valid, verdict.Reason = true, "ok"
	}
	return verdict
}

// readReceipt returns the required members, and the names of those absent or of the wrong type.
func readReceipt(submitted jsontext.Value) (r Receipt, missing []string) {
	var members map[string]any
	_ = json.Unmarshal(submitted, &members) // Anything but an object lacks every member.
	text := func(name string) string {
		value, _ := members[name].(string)
		if value == "" {
			missing = append(missing, name)
		}
		return value
	}
	r.ID, r.ToolID, r.Agent, r.Provider, r.Timestamp = text("receipt_id"), text("tool_id"), text("agent_id"), text("provider_id"), text("timestamp")
	cost, ok := members["cost_microcents"].(float64)
	if r.Microcents = int64(cost); !ok || cost != math.Trunc(cost) || math.Abs(cost) >= 1<<53 {
		missing = append(missing, "cost_microcents")
	}
	r.Status, r.Signature = text("status"), text("signature")
	return r, missing
}
