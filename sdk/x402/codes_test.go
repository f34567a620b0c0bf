package x402

import (
	"os"
	"regexp"
	"testing"
)

func TestEveryRefusalHasARetryClass(t *testing.T) {
	source, err := os.ReadFile("codes.go")
	codes := regexp.MustCompile(`Code\w+\s+= "(\w+)"`).FindAllSubmatch(source, -1)
	if err != nil || len(codes) == 0 {
		t.Fatal("found no codes:", err)
	}
	for _, match := range codes {
		if code := string(match[1]); ClassOf(code) == ClassUnknown && code != CodeSettlementNotFound {
			t.Errorf("%s has no class", code)
		}
	}
}

func TestClassOf(t *testing.T) {
	for code, want := range map[string]RetryClass{
		"":                          ClassUnknown,
		"some_other_facilitators":   ClassUnknown,
		"invalid_some_other_scheme": ClassInvalid,
		"invalid_transaction_state": ClassFailed,
		"insufficient_funds":        ClassAccount,
		"invalid_exact_stellar_payload_fee_exceeds_maximum": ClassRetryLater,
		"unexpected_settle_error":                           ClassServerError,
		"settlement_pending":                                ClassPending,
		"settle_exact_stellar_already_settled":              ClassDuplicate,
	} {
		if got := ClassOf(code); got != want {
			t.Errorf("%q: got class %d, want %d", code, got, want)
		}
	}
}
