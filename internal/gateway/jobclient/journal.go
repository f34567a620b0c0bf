package jobclient

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/journal"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

// A record is what must survive a crash for a job to be paid only once.
type record struct {
	jobapi.Ticket
	Payment *buyer.Payment `json:"payment,omitzero"`
	Price   string         `json:"price,omitempty"`
}

// requestName returns the prefix of the journal's file names for one URL and input.
func requestName(createURL string, binding []byte) string {
	sum := sha256.Sum256(append([]byte(createURL), binding...))
	return fmt.Sprintf("%x-", sum[:16])
}

// open takes over an interrupted job for the same request, or else starts a new one, which has no payment.
func (o *order) open(request string) error {
	entry, saved, err := journal.Resume(o.Journal, request)
	if o.entry = entry; entry != nil {
		return json.Unmarshal(saved, &o.record, x402.Lenient)
	}
	o.Ticket = jobapi.NewTicket()
	o.entry = &journal.Entry{Path: filepath.Join(o.Journal, request+o.ID)}
	return err
}

func (o *order) save() error {
	line, err := json.Marshal(o.record, x402.Lenient) // a payment echoes the seller's JSON as it was written
	if err != nil {
		return err
	}
	return o.entry.Save(line)
}
