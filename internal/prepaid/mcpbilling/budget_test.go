package mcpbilling

import (
	"context"
	"fmt"
	"testing"
)

func TestOnlySoManyLargeAnswersAreInMemory(t *testing.T) {
	large := newLargeAnswers()
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	admitted := 0
	for account := range 20 {
		for range 2 {
			if budgetOf(withBudget(t.Context(), large, fmt.Sprint(account))).fill(canceled, smallAnswerBytes+1) == nil {
				admitted++
			}
		}
	}
	if admitted != maxLargeAnswers {
		t.Errorf("%d were admitted", admitted)
	}
	late := budgetOf(withBudget(t.Context(), large, "late"))
	if err := late.fill(canceled, smallAnswerBytes); err != nil {
		t.Errorf("a small answer got %v", err)
	}
	go large.leave("0")
	if err := late.fill(t.Context(), 1); err != nil {
		t.Errorf("an answer that waited got %v", err)
	}
}
