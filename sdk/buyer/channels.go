package buyer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	defaultMaxDelay  = 7 * 24 * time.Hour
	maxKeptArguments = 2048 // bytes
)

// Reasons why a payment channel cannot be used.
var (
	ErrNoChannel = errors.New("no payment channel is open to this seller")
	ErrDelay     = errors.New("the seller's withdrawal delay is too long")
)

var errNoSessionKey = errors.New("the buyer needs Channels, with a Key")

// Channels lets a buyer pay under batch-settlement, through the payment channels that [Buyer.OpenChannel] has opened.
// Such a call signs a voucher, and waits for neither a ledger nor the RPC. It must not be copied.
type Channels struct {
	// Key signs vouchers. A buyer that has lost its records finds its channels again with the same key.
	Key channel.SessionKey
	// Store keeps the records. By default they are in memory.
	Store ChannelStore
	// MaxDelay is the longest that a new channel may make the buyer wait to withdraw alone. It defaults to a week.
	MaxDelay time.Duration

	memory memoryStore
}

// channelFor returns the buyer's channel on a seller's terms, whether or not it is open.
func (b *Buyer) channelFor(option x402.Requirements) (channel.Channel, error) {
	if b.Channels == nil || b.Channels.Key.IsZero() || b.Signer == nil {
		return channel.Channel{}, ErrNoChannel
	}
	payer, _ := stellar.ParseAddress(b.Signer.Address()) // For refuses what cannot be read.
	c, err := channel.For(option, payer, b.Channels.Key.Address(), channel.Salt{})
	if err != nil {
		return c, fmt.Errorf("the seller's terms make no payment channel: %w", err)
	}
	return c, nil
}

// considerChannel is the check of a batch-settlement option that has passed the shared rules.
func (b *Buyer) considerChannel(option x402.Requirements, spend *Spend) error {
	c, err := b.channelFor(option)
	if err != nil {
		return err
	}
	if spend.Channel = &c; spend.Request.opening != "" {
		if most := cmp.Or(b.Channels.MaxDelay, defaultMaxDelay); c.Delay() > most {
			return fmt.Errorf("%w: it is %s, and the limit %s", ErrDelay, c.Delay(), most)
		}
		return nil
	}
	record, err := b.Channels.store().Channel(c.ID)
	if err == nil && !record.InUse() {
		return ErrNoChannel
	}
	return err
}

// OpenChannel is [Buyer.Pay] with a deposit into a payment channel to the seller, in the asset's units, such as "1". The scheme
// has no deposit without a call. Once the deposit is on chain, later calls to any resource with the same payee, asset and
// facilitator go through the channel, and deposit as much again whenever it runs out. The purchase's Channel has the id.
func (b *Buyer) OpenChannel(ctx context.Context, request Request, deposit string) (*Purchase, error) {
	switch {
	case b.Signer == nil:
		return nil, fmt.Errorf("%w to open a payment channel with", ErrNoKey)
	case b.Channels == nil || b.Channels.Key.IsZero():
		return nil, errNoSessionKey
	case deposit == "" || request.Resume != nil:
		return nil, errors.New("opening a payment channel takes a deposit, and no earlier payment")
	}
	request.opening = deposit
	purchase, err := b.Pay(ctx, request)
	switch {
	case purchase == nil:
		return nil, err
	case purchase.Channel == nil:
		return purchase, fmt.Errorf("the seller answered HTTP %d and asked for no payment, so no payment channel was opened", purchase.Response.Status)
	case err == nil && !purchase.Channel.Opened:
		return purchase, fmt.Errorf("the seller answered, but the chain does not show the payment channel as open; %s", purchase.Summary())
	}
	return purchase, err
}

// knownChannel returns a channel that the buyer has a record of.
func (b *Buyer) knownChannel(id channel.ID) (c channel.Channel, chain Chain, _ error) {
	if b.Channels == nil {
		return c, chain, ErrNoChannel
	}
	record, err := b.Channels.store().Channel(id)
	if err != nil || record.Terms.Accepted.Scheme == "" {
		return c, chain, cmp.Or(err, ErrNoChannel)
	}
	if c, err = record.Terms.Channel(); err == nil {
		chain, err = b.chain(record.Terms.Accepted.Network)
	}
	return c, chain, err
}

// ReadChannel brings a channel's record up to date with the chain.
func (b *Buyer) ReadChannel(ctx context.Context, id channel.ID) (ChannelRecord, error) {
	c, chain, err := b.knownChannel(id)
	if err != nil {
		return ChannelRecord{}, err
	}
	return b.refresh(ctx, chain, c, 0)
}

// refresh reads a channel from a node that has reached a ledger, and returns its record.
func (b *Buyer) refresh(ctx context.Context, chain Chain, c channel.Channel, atLeast uint32) (ChannelRecord, error) {
	latest, err := read(ctx, chain, c, atLeast)
	if err != nil {
		return ChannelRecord{}, err
	}
	return b.Channels.updateAccount(c.ID, func(a *ChannelAccount) { a.observe(latest) })
}

func read(ctx context.Context, chain Chain, c channel.Channel, atLeast uint32) (reading, error) {
	states, ledger, err := channel.ReadStates(ctx, chain.RPC.AtLeast(atLeast), c)
	if err != nil {
		return reading{}, fmt.Errorf("%w: %w", ErrChain, err)
	}
	return reading{states[0], ledger, time.Now(), chain.Network == stellar.Pubnet}, nil
}

// FindChannels asks a resource for its terms, and returns the buyer's channels on them. It pays nothing.
// A channel that holds money but has no record is given one, so that it can be closed.
func (b *Buyer) FindChannels(ctx context.Context, request Request) (found []channel.ID, _ error) {
	options, _, err := b.channelOptions(ctx, request)
	if err != nil {
		return nil, err
	}
	for id, option := range options {
		c, _ := b.channelFor(option) // channelOptions has made it.
		chain, _ := b.chain(option.Network)
		latest, err := read(ctx, chain, c, 0)
		if err != nil {
			return nil, err
		}
		err = b.Channels.store().UpdateChannel(id, func(r *ChannelRecord) error {
			if r.Terms.Accepted.Scheme == "" && latest.Escrow().IsZero() {
				return ErrNoChannel
			}
			r.Terms.agree(c, option, request)
			r.Account.observe(latest)
			return nil
		})
		if err == nil {
			found = append(found, id)
		} else if !errors.Is(err, ErrNoChannel) {
			return nil, err
		}
	}
	return found, nil
}

func (t *ChannelTerms) agree(c channel.Channel, option x402.Requirements, request Request) {
	*t = ChannelTerms{Accepted: option, Payer: c.Payer, SessionKey: c.PayerAuthorizer, TopUp: t.TopUp, Method: request.Method, URL: request.URL, Tool: request.Tool}
	if request.Tool != nil && len(request.Body) <= maxKeptArguments {
		t.Arguments = string(request.Body)
	}
}

// channelOptions returns a resource's 402, and its options on the buyer's chains by the channel that each makes.
func (b *Buyer) channelOptions(ctx context.Context, request Request) (map[channel.ID]x402.Requirements, *Response, error) {
	request.Output = nil
	response, err := b.Send(ctx, request, nil)
	if err != nil {
		return nil, nil, fmt.Errorf("the seller gave no answer (%w)", err)
	}
	challenge, err := response.Challenge()
	if err != nil {
		return nil, nil, fmt.Errorf("the seller answered HTTP %d, with no demand for payment", response.Status)
	}
	options := map[channel.ID]x402.Requirements{}
	for _, option := range challenge.Accepts {
		if _, err := b.chain(option.Network); err != nil || option.Scheme != x402.SchemeBatch {
			continue
		}
		if c, err := b.channelFor(option); err == nil {
			options[c.ID] = option
		}
	}
	return options, response, nil
}
