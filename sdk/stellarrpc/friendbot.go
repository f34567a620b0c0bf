package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/souk402/souk/sdk/stellar"
)

// Fund has the test network's Friendbot create an account, and waits until the RPC shows it.
func (c *Client) Fund(ctx context.Context, address string) error {
	network, err := c.Network(ctx)
	if err != nil {
		return err
	}
	friendbot, err := url.Parse(network.FriendbotURL)
	if err != nil || friendbot.Host == "" {
		return fmt.Errorf("the RPC names no Friendbot: fund %s yourself", address)
	}
	query := friendbot.Query()
	query.Set("addr", address)
	friendbot.RawQuery = query.Encode()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, friendbot.String(), nil)
	if err != nil {
		return errors.New("the RPC's Friendbot address is unusable")
	}
	// The error is dropped because it quotes the address, which may be the RPC's own.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return errors.New("could not reach Friendbot")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("got HTTP %d from Friendbot", response.StatusCode)
	}
	for {
		entries, _, err := c.Entries(ctx, AccountKey(stellar.MustAddress(address)))
		if err == nil && entries[0] != nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the RPC does not show %s, which Friendbot has funded", address)
		case <-time.After(500 * time.Millisecond):
		}
	}
}
