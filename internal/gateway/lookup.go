package gateway

import (
	"context"
	"slices"
	"sync"
	"time"
)

const lookupTimeout = 5 * time.Second

// A lookup tells which job ids exist. Questions that arrive while one query runs
// share the next, so a flood of unpaid requests takes one connection from paid jobs.
type lookup struct {
	query func(ctx context.Context, ids []string) (known []string, err error)

	turn chan struct{} // of capacity 1, full while querying
	mu   sync.Mutex
	next *lookupBatch
}

type lookupBatch struct {
	ids, known []string
	err        error
	done       chan struct{}
}

// has answers from a query that starts after it is called.
func (l *lookup) has(ctx context.Context, id string) (bool, error) {
	l.mu.Lock()
	if l.next == nil {
		l.next = &lookupBatch{done: make(chan struct{})}
		go l.answerNext()
	}
	batch := l.next
	batch.ids = append(batch.ids, id)
	l.mu.Unlock()
	select {
	case <-batch.done:
		return slices.Contains(batch.known, id), batch.err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (l *lookup) answerNext() {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	l.mu.Lock()
	batch := l.next
	l.next = nil
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	batch.known, batch.err = l.query(ctx, batch.ids)
	close(batch.done)
}
