package sponsor

import "context"

// Resync reads the idle channels' sequence numbers from the chain, for a database that may be behind it.
func (s *Sponsor) Resync(ctx context.Context, ledger uint32) error {
	_, err := s.sync(ctx, ledger, `wanted`, false)
	return err
}
