package buyer

import (
	"cmp"
	"sync"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A ChannelStore keeps the records of payment channels. It must be safe for concurrent use.
type ChannelStore interface {
	// Channel returns a record, which is zero if there is none.
	Channel(channel.ID) (ChannelRecord, error)
	// UpdateChannel changes a record, while nothing else can. It saves nothing if change fails.
	UpdateChannel(id channel.ID, change func(*ChannelRecord) error) error
}

// A ChannelRecord is what a buyer knows of one payment channel.
type ChannelRecord struct {
	// Terms change only when the channel is opened or closed. They are needed to withdraw from it, so store them durably.
	Terms ChannelTerms
	// Account changes with each call. If it is lost or out of date, the buyer recovers it from the chain and the seller.
	Account ChannelAccount
}

// ChannelTerms are what the buyer agreed to when it opened a channel.
type ChannelTerms struct {
	Accepted   x402.Requirements `json:"accepted"`
	Payer      stellar.Address   `json:"payer"`
	SessionKey stellar.Address   `json:"sessionKey"`
	// TopUp is deposited whenever the channel runs out. It is zero unless calls may use the channel.
	TopUp channel.Amount `json:"topUp"`

	// These name the resource at which it was opened.
	Method string `json:"method,omitempty"`
	URL    string `json:"url"`
	Tool   *Tool  `json:"tool,omitzero"`
	// Arguments are a tool's, unless they were long. A server may check them before it looks at a refund.
	Arguments string `json:"arguments,omitempty"`
}

// Channel returns the channel that the terms make.
func (t ChannelTerms) Channel() (channel.Channel, error) {
	return channel.For(t.Accepted, t.Payer, t.SessionKey, channel.Salt{})
}

// InUse reports whether calls go through the channel.
func (r ChannelRecord) InUse() bool {
	return !r.Terms.TopUp.IsZero() && r.Account.OnChain.WithdrawRequestedAt == 0
}

func (c *Channels) store() ChannelStore { return cmp.Or[ChannelStore](c.Store, &c.memory) }

// updateAccount returns the record as the change has left it.
func (c *Channels) updateAccount(id channel.ID, change func(*ChannelAccount)) (updated ChannelRecord, err error) {
	err = c.store().UpdateChannel(id, func(r *ChannelRecord) error {
		change(&r.Account)
		updated = *r
		return nil
	})
	return updated, err
}

type memoryStore struct {
	mu      sync.Mutex
	records map[channel.ID]ChannelRecord
}

func (s *memoryStore) Channel(id channel.ID) (ChannelRecord, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[id], nil
}

func (s *memoryStore) UpdateChannel(id channel.ID, change func(*ChannelRecord) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	record := s.records[id]
	if err := change(&record); err != nil {
		return err
	}
	if s.records == nil {
		s.records = map[channel.ID]ChannelRecord{}
	}
	s.records[id] = record
	return nil
}
