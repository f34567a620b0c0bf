package main

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/souk402/souk/internal/sharedtest"
	"github.com/souk402/souk/test/harness"
)

// recordProfile rewrites the profile by which the compiler optimizes souk.
func recordProfile() {
	// The profile names source files, which must not say where this clone is.
	harness.Check(os.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -trimpath -pgo=off"))
	mock := harness.Must(harness.MockRPC("--latency-ms", "0"))
	defer mock.Stop()
	payments := harness.Must(harness.MockPayments(mock.URL, 3000, 200))
	port := harness.FreePort()
	souk, stop := startSoukWith(mock.URL, harness.Env{"METRICS_PORT": port})
	defer stop()

	scratch := harness.Must(os.MkdirTemp("", "souk-bench-"))
	defer os.RemoveAll(scratch)
	output := filepath.Join(sharedtest.Root(), "cmd", "souk", "default.pgo")
	// Given the program by its bare name, pprof records that in place of its path.
	pprof := exec.Command("go", "tool", "pprof", "-proto", "-output", output, "souk", "http://127.0.0.1:"+port+"/debug/pprof/profile?seconds=30")
	pprof.Dir, pprof.Env = filepath.Dir(harness.Binary()), append(os.Environ(), "PPROF_TMPDIR="+scratch)
	ended := make(chan error)
	go func() { ended <- pprof.Run() }()
	for {
		select {
		case err := <-ended:
			harness.Check(err)
			return
		default:
			verifyAll(souk.URL, payments, 32)
		}
	}
}
