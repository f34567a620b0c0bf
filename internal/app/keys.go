package app

import (
	"context"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/signin"
)

// SelfService holds the settings of the API keys that sellers make for themselves.
type SelfService struct {
	SelfServiceKeys          bool            `env:"SELF_SERVICE_KEYS" help:"Let a signed-in seller make its own API key. Unset, such keys count as no key."`
	SelfServiceKeyXLM        facilitator.XLM `name:"self-service-key-xlm-per-hour" env:"SELF_SERVICE_KEY_XLM_PER_HOUR" default:"0.5" help:"The fee budget of each such key."`
	SelfServiceRatePerMinute uint32          `env:"SELF_SERVICE_RATE_PER_MINUTE" default:"30000" help:"Requests a minute for all such keys together. Those made from one address get a tenth. 0 turns it off."`
}

func (s SelfService) selfService() access.SelfServiceConfig {
	return access.SelfServiceConfig{Allowed: s.SelfServiceKeys, RatePerMinute: int(s.SelfServiceRatePerMinute), HourlyFeeBudget: int64(s.SelfServiceKeyXLM)}
}

// keyAdvice comes from the settings, because the replica that serves the pages may have no facilitator.
func (s *Service) keyAdvice() pages.Keys {
	keys := pages.Keys{SelfService: s.settings.SelfServiceKeys}
	for _, chain := range s.chains {
		if s.settings.Payments.Terms(chain.Network, chain.Assets, Schemes).RequireKey {
			keys.RequiredOn = append(keys.RequiredOn, chain.ID)
		}
	}
	return keys
}

func (s *Service) addOwnKeys(context.Context) error {
	if s.has(RoleFacilitator) {
		s.gate.Routes(s.routes, s.blocked, func(c *gin.Context) (network, account string, err error) {
			identity, err := s.signIn.Account(c, signin.Manage)
			return identity.Network, identity.Account, err
		})
	}
	return nil
}
