//go:build slow

package e2e

import (
	"bytes"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestRestoreFromAnOlderDump(t *testing.T) {
	w := newWorldWithNoContracts(t)
	env, state := w.env.With(harness.Env{"PORT": harness.FreePort()}), t.TempDir()
	server, origin := serve(t, env), shop(t, w.requirements())
	facilitator := &x402.Client{URL: server.URL}
	audit := []string{"audit", "--all", "--url", server.URL, "--state", state}
	before, during, after := w.payment(origin+"/before"), w.payment(""), w.payment(origin+"/after")
	mustRun(t, env, "keys", "create", "shop")
	mustSettle(t, server.URL, before)
	awaitText(t, server.URL+"/discovery/resources", origin+"/before")

	// The dump is taken while one payment is stored and not yet sent.
	sending, dumped := make(chan struct{}, 100), make(chan struct{})
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "sendTransaction" {
			sending <- struct{}{}
			<-dumped
		}
		return sandbox.NoFault
	})
	answered := make(chan x402.SettleResponse, 1)
	go func() {
		answer, _, _ := facilitator.Settle(t.Context(), during, "")
		answered <- answer
	}()
	<-sending
	dump, err := exec.Command("pg_dump", "--format=custom", env["DATABASE_URL"]).Output()
	close(dumped)
	if answer := <-answered; err != nil || !answer.Success {
		t.Fatalf("got %+v (%v)", answer, err)
	}
	mustSettle(t, server.URL, after)
	awaitText(t, server.URL+"/discovery/changes", origin+"/before", origin+"/after")
	mustRun(t, env, audit...)
	if status, output := souk(env, "doctor", "--after-restore"); status == 0 || !strings.Contains(output, "stop every replica") {
		t.Errorf("with a replica running, doctor said:\n%s", output)
	}
	server.Stop()

	env["DATABASE_URL"] = pgtest.EmptyURL(t)
	restore := exec.Command("pg_restore", "--dbname", env["DATABASE_URL"])
	restore.Stdin = bytes.NewReader(dump)
	if output, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	// The test server does not sync to disk, which doctor rightly holds against it.
	if _, output := souk(env, "doctor", "--after-restore"); !regexp.MustCompile(`(?s)1 may have been answered.*has begun.*shop is in use`).MatchString(output) {
		t.Fatalf("doctor said:\n%s", output)
	}
	serve(t, env)

	for _, payment := range []x402.Request{before, during, after} {
		if answer := settle(t, facilitator, payment); answer.Success {
			t.Errorf("%s succeeded a second time", answer.Transaction)
		}
	}
	mustSettle(t, server.URL, w.payment(origin+"/later"))
	awaitText(t, server.URL+"/discovery/resources", origin+"/before", origin+"/later")
	if got := w.Balance(w.USDC(), w.payTo); got != 4*price {
		t.Errorf("the payee has %d, want %d", got, 4*price)
	}
	if status, output := souk(env, audit...); status == 0 || !strings.Contains(output, "Restored from a backup") {
		t.Errorf("an auditor who saw the lost entries was told, with status %d:\n%s", status, output)
	}
}
