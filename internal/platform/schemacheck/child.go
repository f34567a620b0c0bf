package schemacheck

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"
)

const (
	childVariable = "SOUK_SCHEMA_CHILD"
	// watchInterval is how often a running check's CPU time is read.
	watchInterval = 10 * time.Millisecond
	// A check that ran this long may have left much garbage behind.
	heavyCheck = 50 * time.Millisecond
)

// A process that a [Checker] started serves checks from here, and never reaches main.
// So any program or test that imports the package can be its own child.
func init() {
	if os.Getenv(childVariable) != "" {
		serve()
	}
}

// serve answers checks, and exits when the parent does.
func serve() {
	// Ctrl-C reaches the whole process group, and the parent needs us while it drains.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	requests, replies := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var req request
		if requests.Decode(&req) != nil {
			os.Exit(0)
		}
		start := cpuTime()
		failure := withinBudget(start, req.budget(), func() *Failure { return compileAndValidate(req) })
		if replies.Encode(reply{Failure: failure}) != nil || failure != nil && failure.Kind == Timeout {
			os.Exit(0)
		}
		if cpuTime()-start > heavyCheck {
			debug.FreeOSMemory()
		}
	}
}

// withinBudget returns a Timeout if the check overruns. The check keeps running, so the process must then exit.
func withinBudget(start, budget time.Duration, check func() *Failure) *Failure {
	done := make(chan *Failure, 1)
	go func() { done <- check() }()
	watch := time.NewTicker(watchInterval)
	defer watch.Stop()
	for {
		select {
		case failure := <-done:
			return failure
		case <-watch.C:
			if cpuTime()-start > budget {
				return fail(Timeout, "", fmt.Sprintf(
					"the check took more than %d ms; simplify nested allOf, anyOf and $ref, and patterns that backtrack",
					budget.Milliseconds()))
			}
		}
	}
}

// cpuTime is how long this process has run on a CPU.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
