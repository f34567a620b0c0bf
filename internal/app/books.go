package app

import (
	"context"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/books"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/sdk/x402"
)

func (s *Service) addBooks(context.Context) error {
	b := books.New(books.Config{Pool: s.db.Pool, IsSale: isSale, SignIn: s.signIn, Payments: s.facilitator, Assets: s.assets()})
	b.Register(s.plan)
	if s.has(RoleWorker) {
		s.background(b.Run)
	}
	if s.has(RoleFacilitator) {
		b.Routes(s.router, s.gate.Handle)
		if s.discovery == nil {
			pages.AssetRoutes(s.router)
		}
	}
	return nil
}

// isSale leaves out prepaid withdrawals, and a payment channel's deposits and payouts.
func isSale(p *store.Payment) bool {
	return p.Subject != treasury.Subject(balances.Withdrawal) && p.Scheme != x402.SchemeBatch
}
