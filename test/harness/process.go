// Package harness runs Souk, and its peers, as real processes on loopback, for
// the end-to-end tests and the benchmarks.
package harness

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
)

// timeout is long because only a run that is about to fail waits for all of it.
const timeout = 2 * time.Minute

// A Process is a running program whose output is kept.
type Process struct {
	cmd    *exec.Cmd
	output lockedBuffer
	done   chan struct{}
	err    error
}

// Start runs cmd, keeping whatever output it has no other place for.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the process has printed so far.
func (p *Process) Output() string { return p.output.String() }

// Wait waits for the process to end, and returns an error unless it succeeded.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Stop sends SIGTERM and waits, killing a process that does not go.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(timeout):
		p.Kill()
	}
}

// Await polls the condition until it holds, and fails if the process ends first.
func (p *Process) Await(what string, condition func() bool) error {
	deadline := time.After(timeout)
	for !condition() {
		select {
		case <-p.done:
			return fmt.Errorf("the process ended (%v) before %s:\n%s", p.cmd.ProcessState, what, p.Output())
		case <-deadline:
			return fmt.Errorf("timed out waiting for %s:\n%s", what, p.Output())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// awaitOK waits until the URL answers 200.
func (p *Process) awaitOK(url string) error {
	return p.Await(url, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		resp, err := http.DefaultClient.Do(req)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
}

// outputOf runs a command to its end, and returns its standard output. An error holds all that it printed.
func outputOf(cmd *exec.Cmd) ([]byte, error) {
	var problems bytes.Buffer
	cmd.Stderr = &problems
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", cmd, err, output, &problems)
	}
	return output, nil
}

// RunJSON runs a command to its end, and decodes what it printed.
func RunJSON(cmd *exec.Cmd, v any) error {
	output, err := outputOf(cmd)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(output, v); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

var ports = struct {
	sync.Mutex
	next int
}{next: os.Getpid() * 61}

// FreePort returns a loopback port that nothing listens on. It lies below the
// range from which the kernel picks, so no outgoing connection takes it meanwhile.
func FreePort() string {
	ports.Lock()
	defer ports.Unlock()
	for {
		ports.next++
		port := fmt.Sprint(12000 + ports.next%20000)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && listener.Close() == nil {
			return port
		}
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
