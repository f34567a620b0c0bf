package mcpbilling

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/retry"
)

// A few compressed kilobytes can be an answer of megabytes, and a provider's calls to itself are
// free. So only so many large answers are in memory at once, and only a few of them are one account's.
const (
	smallAnswerBytes   = 64 << 10
	maxLargeAnswers    = 32
	maxLargePerAccount = 4
)

var errTooManyLarge = &httpapi.Error{
	Status: http.StatusServiceUnavailable, Code: CodeUnavailable,
	Reason: "Too many large answers are passing through. This attempt was not charged; try again.",
}

// largeAnswers counts the large answers that are in memory.
type largeAnswers struct {
	mu        sync.Mutex
	total     int
	byAccount map[string]int
}

func newLargeAnswers() *largeAnswers { return &largeAnswers{byAccount: map[string]int{}} }

// enter waits for a place, and reports whether it got one before ctx ended.
func (l *largeAnswers) enter(ctx context.Context, account string) bool {
	return retry.Until(ctx, time.Millisecond, 20*time.Millisecond, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		free := l.total < maxLargeAnswers && l.byAccount[account] < maxLargePerAccount
		if free {
			l.total++
			l.byAccount[account]++
		}
		return free
	}) == nil
}

func (l *largeAnswers) leave(account string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total--
	if l.byAccount[account]--; l.byAccount[account] == 0 {
		delete(l.byAccount, account)
	}
}

// A budget counts the bytes of one call's answers.
type budget struct {
	// enlarge waits for a place among the large answers, which the call then holds until it ends.
	enlarge func(wait context.Context) bool
	waiting atomic.Bool

	mu    sync.Mutex
	used  int
	large bool
}

type budgetKey struct{}

// withBudget attaches a new budget to the context of an account's call.
func withBudget(ctx context.Context, large *largeAnswers, account string) context.Context {
	return context.WithValue(ctx, budgetKey{}, &budget{enlarge: func(wait context.Context) bool {
		if !large.enter(wait, account) {
			return false
		}
		context.AfterFunc(ctx, func() { large.leave(account) })
		return true
	}})
}

func budgetOf(ctx context.Context) *budget {
	b, _ := ctx.Value(budgetKey{}).(*budget)
	return b
}

// fill counts bytes against the budget. If they make the answer large, it waits for a place until ctx ends.
func (b *budget) fill(ctx context.Context, n int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used += n; b.used <= smallAnswerBytes || b.large {
		return nil
	}
	b.waiting.Store(true)
	if b.large = b.enlarge(ctx); !b.large {
		return errTooManyLarge
	}
	b.waiting.Store(false)
	return nil
}

// budgetTransport is a transport whose answers count against their call's budget.
type budgetTransport struct{ next http.RoundTripper }

func (t budgetTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if b := budgetOf(req.Context()); err == nil && b != nil {
		tee(resp, func(p []byte) error { return b.fill(req.Context(), len(p)) })
	}
	return resp, err
}

// tee passes each part of a response's body to observe as it is read. An error from observe fails the read.
func tee(resp *http.Response, observe func([]byte) error) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.TeeReader(resp.Body, writerFunc(observe)), resp.Body}
}

type writerFunc func([]byte) error

func (observe writerFunc) Write(p []byte) (int, error) { return len(p), observe(p) }
