package stellarrpc

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// RecentHealth is Health that reuses its answer for ten minutes. It shows how fast ledgers close, not which is the latest.
func (c *Client) RecentHealth(ctx context.Context) (protocol.GetHealthResponse, error) {
	return c.health.get(func() (protocol.GetHealthResponse, error) { return c.Health(ctx) })
}

// RecentArchival returns the network's settings for how long entries live and what rent they pay. It reuses its answer for ten minutes.
func (c *Client) RecentArchival(ctx context.Context) (xdr.StateArchivalSettings, error) {
	return c.archival.get(func() (none xdr.StateArchivalSettings, _ error) {
		entries, _, err := c.Entries(ctx, SettingKey(xdr.ConfigSettingIdConfigSettingStateArchival))
		if err != nil {
			return none, err
		}
		if entry := entries[0]; entry != nil && entry.Data.ConfigSetting != nil && entry.Data.ConfigSetting.StateArchivalSettings != nil {
			return *entry.Data.ConfigSetting.StateArchivalSettings, nil
		}
		return none, errors.New("the node has no archival settings")
	})
}

const recentFor = 10 * time.Minute

// A recent holds the last good answer to a call.
type recent[T any] struct{ last atomic.Pointer[dated[T]] }

type dated[T any] struct {
	value T
	at    time.Time
}

func (r *recent[T]) get(read func() (T, error)) (T, error) {
	if last := r.last.Load(); last != nil && time.Since(last.at) < recentFor {
		return last.value, nil
	}
	value, err := read()
	if err == nil {
		r.last.Store(&dated[T]{value, time.Now()})
	}
	return value, err
}
