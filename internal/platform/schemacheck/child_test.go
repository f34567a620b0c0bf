package schemacheck

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/waitfor"
)

func warmChild(t *testing.T, c *Checker) *os.Process {
	t.Helper()
	if err := c.Check(t.Context(), "testnet", []byte(doubling(1)), []byte(`{}`)); err != nil {
		t.Fatal(err)
	}
	return c.lanes["testnet"].idle[0].process
}

func TestAChildStarvedOfCPUGivesNoFalseResult(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	process := warmChild(t, c)
	done := make(chan error)
	go func() { done <- c.Check(t.Context(), "testnet", []byte(doubling(13)), []byte(`{}`)) }()
	for {
		_ = process.Signal(syscall.SIGSTOP)
		time.Sleep(Budget)
		_ = process.Signal(syscall.SIGCONT)
		select {
		case err := <-done:
			if err != nil {
				t.Fatal(err)
			}
			return
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func TestAChildThatNeverAnswersMeansBusy(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	if err := warmChild(t, c).Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	schema, info := []byte(doubling(2)), []byte(`{}`)
	c.lanes["testnet"].waitTimeout = time.Millisecond
	if err := c.Check(t.Context(), "testnet", schema, info); !errors.Is(err, ErrBusy) {
		t.Fatalf("got %v, want ErrBusy", err)
	}
	c.lanes["testnet"].waitTimeout = defaultWaitTimeout
	if err := c.Check(t.Context(), "testnet", schema, info); err != nil {
		t.Errorf("the next try: %v", err)
	}
}

func TestWaitingChecksHoldBoundedMemory(t *testing.T) {
	t.Parallel()
	l := newLane(time.Minute)
	l.slots.TryAcquire(childrenPerLane)
	const documents = 100 // of 1 MiB
	document, ended := make([]byte, 1<<20), make(chan error, documents)
	for range documents {
		go func() {
			_, err := l.ask(request{Document: document})
			ended <- err
		}()
	}
	defer l.close()
	select {
	case err := <-ended:
		if !errors.Is(err, ErrBusy) {
			t.Errorf("got %v", err)
		}
	case <-time.After(20 * time.Second):
		t.Error("every document was queued")
	}
}

func TestAChildKilledWhileIdleIsReplaced(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	if err := warmChild(t, c).Kill(); err != nil {
		t.Fatal(err)
	}
	if err := c.Check(t.Context(), "testnet", []byte(doubling(2)), []byte(`{}`)); err != nil {
		t.Error(err)
	}
}

func TestAChildThatIsNoLongerNeededEnds(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	process := warmChild(t, c)
	c.lanes["testnet"].idle[0].deadline.Reset(0)
	waitfor.True(t, "the child to end", func() bool { return process.Signal(syscall.Signal(0)) != nil })
}

// However a parent dies, its end of the pipe closes.
func TestAChildExitsWhenItsInputCloses(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = []string{childVariable + "=1"}
	if output, err := cmd.Output(); err != nil || len(output) > 0 {
		t.Errorf("got %q, %v; want a silent exit", output, err)
	}
}
