package agent

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/journal"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// staleAfter is the age at which a node may never say what became of a payment, and no seller still owes its answer.
	staleAfter = 48 * time.Hour
	// cancellationDelay is how far a cancellation may trail its call's repeat. The official Go client sends it in the background.
	cancellationDelay = 500 * time.Millisecond
)

// A savedCall is what the journal keeps of an unfinished call.
type savedCall struct {
	Payment *buyer.Payment `json:"payment"`
	// Served is the seller's response, if it came after the client had stopped waiting.
	Served *servedResponse `json:"served,omitzero"`
}

type servedResponse struct {
	Status int    `json:"status"`
	Body   []byte `json:"body"`
	// Receipt says what a call through a payment channel cost, which the chain does not.
	Receipt string `json:"receipt,omitempty"`
}

func (c savedCall) saveTo(entry *journal.Entry) error {
	line, err := json.Marshal(c, x402.Lenient)
	if err != nil {
		return err
	}
	return entry.Save(line)
}

// resume returns the journal's entry for a call, and what it holds. An earlier payment that bought nothing and can never land is dropped.
func (s *server) resume(ctx context.Context, b *buyer.Buyer, name string) (*journal.Entry, savedCall, landing.Outcome, error) {
	dir := filepath.Join(s.DataDir, "calls")
	for {
		var saved savedCall
		entry, line, err := journal.Resume(dir, name)
		if entry == nil {
			return &journal.Entry{Path: filepath.Join(dir, name+rand.Text())}, saved, landing.Outcome{}, err
		}
		if err = json.Unmarshal(line, &saved, x402.Lenient); err == nil && saved.Payment != nil {
			outcome, _ := b.Confirm(ctx, saved.Payment, "", 0) // If the chain cannot be read, it may still land.
			if saved.Served != nil || outcome.Status == landing.Pending && time.Since(entry.SavedAt) <= staleAfter || outcome.Status == landing.Landed {
				return entry, saved, outcome, nil
			}
		}
		if err == nil {
			err = entry.Remove()
		}
		if entry.Close(); err != nil {
			return nil, saved, landing.Outcome{}, err
		}
	}
}

// callName is equal for two calls of one listing with the same input, however its members are ordered.
func callName(listing string, input jsontext.Value) string {
	input = input.Clone()
	_ = input.Format(jsontext.ReorderRawObjects(true)) // It has been read as JSON.
	sum := sha256.Sum256(append([]byte(listing), input...))
	return fmt.Sprintf("%x-", sum[:16])
}

// A runningCall has yet to release the file of its payment.
type runningCall struct {
	name      string
	cancelled <-chan struct{}
	done      chan struct{}
}

// begin waits for equal calls that the client has cancelled. A client that times out often retries at
// once, and the retry must take over the first call's payment or its result, or it would sign another.
func (s *server) begin(ctx context.Context, name string) (end func()) {
	this := &runningCall{name, ctx.Done(), make(chan struct{})}
	var equal []*runningCall
	s.mu.Lock()
	for other := range s.running {
		if other.name == name {
			equal = append(equal, other)
		}
	}
	s.running[this] = true
	s.mu.Unlock()
	overdue, stop := context.WithTimeout(context.Background(), cancellationDelay)
	defer stop()
	for _, other := range equal {
		select { // Its cancellation may still be on its way.
		case <-other.cancelled:
		case <-other.done:
		case <-overdue.Done():
		}
		select {
		case <-other.cancelled:
			<-other.done // Even if ctx ends, so that a third call waits for both.
		default:
		}
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, this)
		close(this.done)
	}
}
