package app

import (
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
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
