package app

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/signin"
)

// checkSignIn builds the sellers' sign-in. Its keys derive from the sponsor's, which
// replicas share already, so a copy of the database is not enough to forge a token.
func (s *Service) checkSignIn(context.Context) (err error) {
	if !s.has(RoleFacilitator) {
		return nil
	}
	config := signin.Config{
		PublicURL: strings.TrimRight(cmp.Or(s.settings.PublicURL, s.settings.Prepaid.PrepaidPublicURL), "/"),
		Scopes:    []signin.Scope{signin.Read, signin.Manage},
	}
	// Pubnet, which is last if it is served, is the default and has the better-kept key.
	for _, network := range slices.Backward(s.paymentNetworks) {
		config.Chains = append(config.Chains, signin.Chain{Network: network.Network, RPC: network.RPC})
	}
	sponsor := s.paymentNetworks[len(s.paymentNetworks)-1].Sponsor.Key
	keys, err := hkdf.Key(sha256.New, []byte(sponsor.Seed()), nil, "souk sign-in", 64)
	if err != nil {
		return err
	}
	config.ChallengeKey, config.TokenKey = [32]byte(keys[:32]), [32]byte(keys[32:])
	if config.PublicURL != "" {
		err = signin.CheckURL(config.PublicURL)
	}
	if err == nil {
		s.signIn, err = signin.New(config)
	}
	if err != nil {
		return setting.Errorf("PUBLIC_URL", "%w", err)
	}
	return nil
}

func (s *Service) addSignIn(context.Context) error {
	if s.signIn != nil {
		s.signIn.Routes(s.router, signin.Path, s.gate.Handle)
		s.signIn.Announce(s.routes)
	}
	return nil
}
