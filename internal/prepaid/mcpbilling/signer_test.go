package mcpbilling

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
)

func TestVerify(t *testing.T) {
	const canonical = "rcpt_00000000000000ff|tool|agent|provider|2027-01-02T03:04:05.006Z|500|success"
	receipt := map[string]any{
		"receipt_id": "rcpt_00000000000000ff", "tool_id": "tool", "agent_id": "agent", "provider_id": "provider",
		"timestamp": "2027-01-02T03:04:05.006Z", "cost_microcents": 500, "status": "success",
		// printf %s "$canonical" | openssl dgst -sha256 -hmac secret
		"signature": "75def465541f797708b190779c179e829b51b824356f63eb744e2b388b081bf3",
	}
	for _, tt := range []struct {
		change    map[string]any
		reason    string
		missing   []string
		canonical bool
	}{
		{nil, "ok", nil, true},
		{map[string]any{"tool_name": "unsigned", "duration_ms": 1}, "ok", nil, true},
		{map[string]any{"signature": nil}, "missing_fields", []string{"signature"}, true},
		{map[string]any{"signature": "ABC"}, "bad_signature_format", nil, true},
		{map[string]any{"agent_id": "", "status": 7}, "missing_fields", []string{"agent_id", "status"}, false},
		{map[string]any{"cost_microcents": "500"}, "missing_fields", []string{"cost_microcents"}, false},
		{map[string]any{"cost_microcents": 500.5}, "missing_fields", []string{"cost_microcents"}, false},
		{map[string]any{"tool_id": "tool|agent"}, "ambiguous_fields", nil, false},
		{map[string]any{"receipt_id": "rcpt_ff"}, "bad_receipt_id", nil, false},
		{map[string]any{"agent_id": "another"}, "signature_mismatch", nil, false},
	} {
		changed := maps.Clone(receipt)
		maps.Copy(changed, tt.change)
		submitted, _ := json.Marshal(changed)
		got := signer("secret").Verify(submitted, time.Now())
		if got.Reason != tt.reason || got.Valid != (tt.reason == "ok") || !slices.Equal(got.Missing, tt.missing) || (got.Checked.Canonical == canonical) != tt.canonical {
			t.Errorf("%v: got %+v", tt.change, got)
		}
		if signer("another secret").Verify(submitted, time.Now()).Valid {
			t.Errorf("%v: valid under another secret", tt.change)
		}
	}
}

func TestCentsAreExact(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		want := Cents(rapid.Int64Range(0, int64(maxCents)).Draw(t, "microcents"))
		var got Cents
		if data, err := json.Marshal(want); err != nil || json.Unmarshal(data, &got) != nil || got != want {
			t.Fatalf("%d came back as %d from %s", want, got, data)
		}
	})
	for cost, want := range map[Cents]string{0: "Free", 1: "$0.0000", 50: "$0.0001", 500: "$0.0005", 150 * cent: "$1.5000"} {
		if got := cost.Dollars(); got != want {
			t.Errorf("%d microcents are %s, want %s", cost, got, want)
		}
	}
}
