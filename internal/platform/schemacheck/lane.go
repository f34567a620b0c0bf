package schemacheck

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// childrenPerLane lets good schemas pass one that is using up its budget.
	childrenPerLane = 2
	// queuePerLane bounds the memory held by checks that wait for a child. A check
	// takes one place in the queue, and one more for each placeBytes of its document.
	queuePerLane = 1024
	placeBytes   = 64 << 10
	// defaultWaitTimeout is how long, in wall-clock time, a check waits for a child
	// and then for its answer.
	defaultWaitTimeout = 15 * time.Second
	// idleTimeout is how long a child is kept for the next check.
	idleTimeout = time.Minute
)

// A lane is a few child processes and the checks waiting for them.
type lane struct {
	waitTimeout  time.Duration
	queue, slots *semaphore.Weighted
	ctx          context.Context // cancelling it kills every child
	close        context.CancelFunc

	mu   sync.Mutex
	idle []*child
}

func newLane(waitTimeout time.Duration) *lane {
	l := &lane{
		waitTimeout: waitTimeout,
		queue:       semaphore.NewWeighted(queuePerLane),
		slots:       semaphore.NewWeighted(childrenPerLane),
	}
	l.ctx, l.close = context.WithCancel(context.Background())
	return l
}

func (l *lane) ask(req request) (*Failure, error) {
	places := int64(min(1+len(req.Document)/placeBytes, queuePerLane))
	if !l.queue.TryAcquire(places) {
		return nil, ErrBusy
	}
	defer l.queue.Release(places)
	waiting, cancel := context.WithTimeout(l.ctx, l.waitTimeout)
	defer cancel()
	if l.slots.Acquire(waiting, 1) != nil {
		return nil, ErrBusy
	}
	defer l.slots.Release(1)

	if isCheap(req.Schema, req.Document) {
		return compileAndValidate(req), nil
	}
	return l.askChild(waiting, req)
}

func (l *lane) askChild(waiting context.Context, req request) (*Failure, error) {
	for {
		c, reused, err := l.take()
		if err != nil {
			slog.Error("cannot start a schema validator", "error", err)
			return nil, ErrBusy
		}
		failure, err := c.ask(req, l.waitTimeout)
		switch {
		case err == nil && (failure == nil || failure.Kind != Timeout):
			l.mu.Lock()
			l.idle = append(l.idle, c)
			l.mu.Unlock()
			return failure, nil
		case err == nil:
			c.end()
			return failure, nil
		}
		c.end()
		// A reused child may have exited while it was idle, so try another.
		if !reused || waiting.Err() != nil {
			slog.Warn("a schema validator gave no answer", "error", err)
			return nil, ErrBusy
		}
	}
}

// take returns the child used last, so that a quiet lane needs only one.
func (l *lane) take() (c *child, reused bool, err error) {
	l.mu.Lock()
	if last := len(l.idle) - 1; last >= 0 {
		c, l.idle = l.idle[last], l.idle[:last]
	}
	l.mu.Unlock()
	if c != nil {
		return c, true, nil
	}
	c, err = startChild(l.ctx)
	return c, false, err
}

// A child is one validator process, as its parent sees it.
type child struct {
	process  *os.Process
	end      context.CancelFunc
	deadline *time.Timer // ends a child that is stuck, or no longer needed
	requests *gob.Encoder
	replies  *gob.Decoder
}

func startChild(ctx context.Context) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, end := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, self)
	// None of our own environment, which holds secrets.
	cmd.Env = []string{childVariable + "=1", "GOMAXPROCS=1"}
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err = errors.Join(stdinErr, stdoutErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		end()
		return nil, err
	}
	// Wait closes the pipes, so it must not run before the last reply is read.
	context.AfterFunc(ctx, func() { _ = cmd.Wait() })
	return &child{
		process: cmd.Process, end: end, deadline: time.AfterFunc(idleTimeout, end),
		requests: gob.NewEncoder(stdin), replies: gob.NewDecoder(stdout),
	}, nil
}

func (c *child) ask(req request, waitTimeout time.Duration) (*Failure, error) {
	c.deadline.Reset(waitTimeout + req.budget())
	defer c.deadline.Reset(idleTimeout)
	if err := c.requests.Encode(req); err != nil {
		return nil, fmt.Errorf("write to process %d: %w", c.process.Pid, err)
	}
	var answer reply
	if err := c.replies.Decode(&answer); err != nil {
		return nil, fmt.Errorf("read from process %d: %w", c.process.Pid, err)
	}
	return answer.Failure, nil
}
