package app

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/facilitator/upto"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/webhooks"
)

// networkCheckTimeout keeps an RPC outage from delaying start-up. The RPC client checks each node again before it first uses it.
const networkCheckTimeout = 3 * time.Second

// Schemes are the payment schemes that Souk can serve. This is the one place that joins them to the engine.
var Schemes = []scheme.Scheme{exact.Scheme{}, upto.Scheme{}, batch.Scheme{}}

// NetworkConfig returns all of the facilitator's configuration for one network but its pool.
func NetworkConfig(payments facilitator.Settings, storage Storage, c Chain) (facilitator.NetworkConfig, error) {
	return payments.NetworkConfig(c.Network, c.RPC, c.Assets, Schemes, func() (*keypair.Full, error) {
		key, err := storage.testnetSponsorKey()
		if err != nil {
			return nil, fmt.Errorf("cannot keep a sponsor key under DATA_DIR (set TESTNET_SPONSOR_SECRET to use another): %w", err)
		}
		return key, nil
	})
}

// checkPayments refuses unsafe settings before the database is touched.
func (s *Service) checkPayments(ctx context.Context) error {
	if !s.has(RoleFacilitator) {
		return nil
	}
	// Pubnet goes first, so that if its settings are refused no testnet key has been made.
	for _, c := range slices.Backward(s.chains) {
		config, err := NetworkConfig(s.settings.Payments, s.settings.Storage, c)
		if err != nil {
			return err
		}
		if servesChannels(config) {
			if err := s.settings.Channels.Validate(c.Network, config.Assets); err != nil {
				return err
			}
		}
		bounded, cancel := context.WithTimeout(ctx, networkCheckTimeout)
		err = c.RPC.CheckNetwork(bounded)
		if cancel(); err != nil {
			return setting.Errorf(setting.Name(c.Name(), "RPC_URL"), "%w", err)
		}
		s.paymentNetworks = slices.Insert(s.paymentNetworks, 0, config)
	}
	return nil
}

func (s *Service) addPayments(ctx context.Context) (err error) {
	facilitator.SchedulePruning(s.plan, s.db.Pool)
	batch.SchedulePruning(s.plan, s.db.Pool)
	if !s.has(RoleFacilitator) {
		return nil
	}
	config := facilitator.Config{Networks: s.paymentNetworks, Meter: s.meter}
	if s.catalog != nil {
		config.Catalog = s.catalog
	}
	for i := range config.Networks {
		network := &config.Networks[i]
		network.Blocked, network.OnSettled = s.blocked, webhooks.EnqueuePayments
		if network.Pool, err = s.pool(ctx, network.Network.Name()+" payments"); err != nil {
			return err
		}
		slog.InfoContext(ctx, "sponsoring fees", "network", network.Network.ID, "sponsor", network.Sponsor.Key.Address())
	}
	if s.facilitator, err = facilitator.New(config); err != nil {
		return err
	}
	s.facilitator.Routes(s.routes)
	facilitator.Lookups{Store: store.Store{Pool: s.db.Pool}}.Routes(s.routes)
	s.facilitator.AddChecks(&s.ready)
	s.background(s.facilitator.Run)
	return s.addPaymentChannels()
}

// testnetSponsorKey reads the key under DATA_DIR, and makes it there first if need be.
func (s Storage) testnetSponsorKey() (*keypair.Full, error) {
	path, err := s.SecretFile("testnet-sponsor.key", keypair.MustRandom().Seed())
	if err != nil {
		return nil, err
	}
	return setting.ReadKeyFile(path)
}
