package app

import (
	"context"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func servesChannels(c facilitator.NetworkConfig) bool { return c.IsDeferred(x402.SchemeBatch) }

// addPaymentChannels gives batch-settlement a desk on each network that serves it.
func (s *Service) addPaymentChannels() error {
	for _, network := range s.paymentNetworks {
		if !servesChannels(network) {
			s.background(func(ctx context.Context) error {
				batch.Watch(ctx, s.db.Pool, network.Network)
				return nil
			})
			continue
		}
		desk, err := batch.NewDesk(s.facilitator.Engine(network.Network), s.settings.Channels)
		if err != nil {
			return err
		}
		s.background(desk.Run)
	}
	// Sellers can export their vouchers even where the scheme has been turned off.
	batch.Exports{Pool: s.db.Pool, Seller: func(c *gin.Context) (network stellar.Network, account string, err error) {
		identity, err := s.signIn.Account(c, signin.Read)
		if err == nil {
			network, err = stellar.ParseNetwork(identity.Network)
		}
		return network, identity.Account, err
	}}.Routes(s.routes)
	return nil
}
