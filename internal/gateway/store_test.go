package gateway

import (
	"errors"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
)

func TestAWriteInDoubtCanBeRepeatedButOnlyByItsOwner(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), store{pool: pgtest.Pool(t)}
	ours := job{ID: jobapi.NewTicket().ID, Charge: jobapi.OnSuccess, Stage: jobapi.Running, BindingHash: []byte{}, TokenHash: []byte{}, SettleKey: "ours"}
	ours.touch(time.Hour)
	sameID, samePayment, otherRunner := ours, ours, ours
	sameID.SettleKey, sameID.Nonce, samePayment.ID, otherRunner.Runner = "theirs", 1, jobapi.NewTicket().ID, 7
	for i, step := range []struct{ got, want error }{
		{s.claim(ctx, &ours), nil},
		{s.claim(ctx, &ours), nil},
		{s.claim(ctx, &sameID), errIDTaken},
		{s.claim(ctx, &samePayment), errPaymentUsed},
		{s.save(ctx, &ours, nil), nil},
		{s.save(ctx, &ours, nil), nil},
		{s.save(ctx, &sameID, nil), errOvertaken},
		{s.save(ctx, &otherRunner, nil), errOvertaken},
	} {
		if !errors.Is(step.got, step.want) {
			t.Errorf("step %d: got %v, want %v", i, step.got, step.want)
		}
	}
}
