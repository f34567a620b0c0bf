package account

import (
	"errors"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/httpapi"
)

func TestQuotaIsRegainedEvenlyAndNeverSavedUp(t *testing.T) {
	quota, start := NewQuota(4, time.Hour, "spent"), time.Now()
	for _, step := range []struct {
		at      time.Duration
		account string
		n       int64
		wait    time.Duration
	}{
		{0, "a", 3, 0},
		{0, "a", 2, 15 * time.Minute},
		{0, "a", 1, 0},
		{0, "b", 4, 0},
		{10 * time.Minute, "a", 1, 5 * time.Minute},
		{15 * time.Minute, "a", 1, 0},
		{9 * time.Hour, "a", 4, 0},
		{9 * time.Hour, "a", 1, 15 * time.Minute},
	} {
		var wait time.Duration
		if refusal, ok := errors.AsType[*httpapi.Error](quota.Take(step.account, step.n, start.Add(step.at))); ok {
			wait = refusal.RetryAfter
		}
		if wait != step.wait {
			t.Errorf("%+v: told to wait %s", step, wait)
		}
	}
}
