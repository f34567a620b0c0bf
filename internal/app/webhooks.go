package app

import (
	"context"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/webhooks"
)

func (s *Service) addWebhooks(context.Context) error {
	hooks := webhooks.New(s.db.Pool, outbound.Config{Policy: outbound.Policy{AllowLoopback: s.settings.AllowLoopback}})
	if s.has(RoleFacilitator) {
		hooks.Routes(s.routes, s.signIn)
	}
	if s.has(RoleWorker) {
		hooks.Register(s.plan)
		s.background(func(ctx context.Context) error {
			hooks.Dispatch(ctx, s.jobs)
			return nil
		})
	}
	return nil
}
