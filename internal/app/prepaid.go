package app

import (
	"cmp"
	"context"
	"errors"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

// checkPrepaid refuses unsafe settings before the database is touched.
func (s *Service) checkPrepaid(context.Context) (err error) {
	if s.settings.Prepaid.PrepaidEnabled && s.has(RoleFacilitator) {
		settings := s.settings.Prepaid
		settings.PrepaidPublicURL = cmp.Or(settings.PrepaidPublicURL, s.settings.PublicURL)
		s.prepaidConfig, err = settings.Config(s.paymentNetworks, s.settings.Host, s.settings.Port, s.settings.AllowLoopback)
	}
	return err
}

func (s *Service) addPrepaid(ctx context.Context) error {
	prepaid.Register(s.plan, s.db.Pool)
	if !s.has(RoleFacilitator) && !s.has(RoleWorker) {
		return nil
	}
	if s.has(RoleFacilitator) && s.settings.Prepaid.PrepaidEnabled {
		if err := s.servePrepaid(ctx); err != nil {
			return err
		}
	}
	// A replica with prepaid off can still settle a payment to the treasury.
	deposits, err := treasury.NewDepositFollower(ctx, s.db.Pool)
	if s.has(RoleFacilitator) {
		s.facilitator.Screen(deposits.Screen)
	}
	s.background(deposits.Run)
	return err
}

func (s *Service) servePrepaid(ctx context.Context) (err error) {
	cfg := s.prepaidConfig
	if cfg.Pool, err = s.pool(ctx, "prepaid"); err != nil {
		return err
	}
	cfg.Limiter, cfg.Facilitator, cfg.Blocked = s.gate, s.facilitator, s.blocked
	balances, err := prepaid.New(ctx, cfg)
	if errors.Is(err, treasury.ErrOtherBook) {
		return setting.Errorf("PREPAID_NETWORK, PREPAID_ASSET, PREPAID_TREASURY_ADDRESS or PREPAID_TREASURY_SECRET", "%w", err)
	}
	if err != nil {
		return err
	}
	balances.Routes(s.router.Group("", httpapi.LimitBody(int64(s.settings.BodyLimitBytes))))
	s.background(balances.Run)
	return nil
}
