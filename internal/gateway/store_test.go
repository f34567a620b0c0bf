package gateway

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestAWriteWithAnUnknownResultCanBeRepeatedButOnlyByItsOwner(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newStore(pgtest.Pool(t), "")
	ours := job{ID: jobapi.NewTicket().ID, Charge: jobapi.OnSuccess, Stage: jobapi.Running, BindingHash: []byte{}, TokenHash: []byte{}, SettleKey: "ours"}
	ours.touch(time.Hour)
	sameID, samePayment, otherRunner := ours, ours, ours
	sameID.SettleKey, sameID.Nonce, samePayment.ID, otherRunner.Runner = "theirs", 1, jobapi.NewTicket().ID, 7
	for i, step := range []struct{ got, want error }{
		{s.claim(ctx, &ours), nil},
		{s.claim(ctx, &ours), nil},
		{s.claim(ctx, &sameID), errIDTaken},
		{s.claim(ctx, &samePayment), errPaymentUsed},
		{s.save(ctx, &ours), nil},
		{s.save(ctx, &ours), nil},
		{s.save(ctx, &sameID), errTakenOver},
		{s.save(ctx, &otherRunner), errTakenOver},
	} {
		if !errors.Is(step.got, step.want) {
			t.Errorf("step %d: got %v, want %v", i, step.got, step.want)
		}
	}
}

func TestOnlyOneRunnerTakesOverAndOnlyASilentJob(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newStore(pgtest.Pool(t), "")
	j := &job{ID: jobapi.NewTicket().ID, Service: "a", Charge: jobapi.Upfront, Stage: settling, BindingHash: []byte{}, TokenHash: []byte{}}
	takeOver := func(runner int64, service string) *job {
		taken, err := s.takeOver(ctx, j.ID, runner, time.Hour, []string{service})
		if err != nil {
			t.Fatal(err)
		}
		return taken
	}
	if err := s.claim(ctx, j); err != nil || takeOver(1, "a") != nil {
		t.Fatalf("got %v, or a live job was taken over", err)
	}
	if _, err := s.pool.Exec(ctx, `UPDATE gateway_jobs SET alive_at = now() - interval '2 hours'`); err != nil || takeOver(1, "b") != nil {
		t.Fatalf("got %v, or a gateway without the service took the job over", err)
	}
	if first, second := takeOver(1, "a"), takeOver(2, "a"); first == nil || first.Stage != jobapi.PaymentUncertain || second != nil {
		t.Errorf("got %+v and %+v", first, second)
	}
}

func TestAFloodOfLookupsLeavesConnectionsForPaidJobs(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	ctx, s := t.Context(), newStore(pgtest.Open(t, url), "")
	size := s.pool.Config().MaxConns
	lock, err := pgtest.Open(t, url).Begin(ctx)
	if err == nil {
		_, err = lock.Exec(ctx, `LOCK gateway_jobs`)
	}
	if err != nil {
		t.Fatal(err)
	}
	var flood sync.WaitGroup
	for range 10 * size {
		flood.Go(func() { _, _ = s.get(ctx, jobapi.NewTicket().ID, false) })
	}
	waitfor.True(t, "the lookups to block", func() bool { return s.pool.Stat().AcquiredConns() >= size/2 })
	_ = lock.Rollback(ctx)
	if flood.Wait(); s.pool.Stat().TotalConns() > size/2 {
		t.Errorf("lookups opened %d connections of %d", s.pool.Stat().TotalConns(), size)
	}
}
