package app

import (
	"log/slog"
	"os"
	"runtime/debug"
	"slices"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid"
)

// The values of ROLES.
const (
	RoleFacilitator = "facilitator"
	RoleDiscovery   = "discovery"
	RoleWorker      = "worker"
)

// Settings are all that a replica needs to know. The tags give each one's variable, default and help text.
type Settings struct {
	Server         `embed:"" group:"Service"`
	Logging        `embed:"" group:"Service"`
	Storage        `embed:"" group:"Service"`
	ServedNetworks `embed:"" group:"Networks"`
	Payments       facilitator.Settings `embed:"" group:"Payments"`
	SelfService    `embed:"" group:"Payments"`
	Channels       batch.Settings `embed:"" group:"Payment channels"`
	Catalog        `embed:"" group:"Catalog"`
	History        `embed:"" group:"Catalog"`
	Search         `embed:"" group:"Search"`
	Prepaid        prepaid.Settings `embed:"" group:"Prepaid balances"`

	// Dev is set only by souk dev, so that the pages can show commands that work as pasted.
	Dev pages.Dev `kong:"-"`
}

// Server holds the settings of the process and its HTTP server.
type Server struct {
	Host                      string   `env:"HOST" default:"127.0.0.1" help:"Address to listen on."`
	Port                      uint16   `env:"PORT" default:"8080" help:"Port to listen on."`
	PublicURL                 string   `name:"public-url" env:"PUBLIC_URL" help:"The https URL at which users reach this service. Sellers cannot sign in without it, except on loopback."`
	MetricsPort               uint16   `env:"METRICS_PORT" help:"Port for Prometheus metrics at /metrics and Go profiles at /debug/pprof/. Unset, there are none. Keep it private."`
	Roles                     []string `env:"ROLES" default:"facilitator,discovery,worker" enum:"facilitator,discovery,worker" help:"What this replica does, comma-separated."`
	BazaarEnabled             bool     `env:"BAZAAR_ENABLED" default:"true" negatable:"" help:"Catalog what is sold, and serve discovery."`
	BodyLimitBytes            uint32   `env:"BODY_LIMIT_BYTES" default:"131072" help:"Largest request body."`
	RateLimitPerMinute        uint32   `env:"RATE_LIMIT_PER_MINUTE" default:"6000" help:"Requests a minute for each client without a key, over all replicas. 0 turns it off."`
	VoucherRateLimitPerMinute uint32   `env:"VOUCHER_RATE_LIMIT_PER_MINUTE" default:"300000" help:"Requests with a voucher a minute for each key or client, over all replicas. A paid call makes two, and they count against no other limit. 0 turns it off."`
	TrustedProxyHops          uint8    `env:"TRUSTED_PROXY_HOPS" default:"0" help:"Proxies in front of Souk that append to X-Forwarded-For."`
	DatabaseConnections       uint16   `env:"DATABASE_CONNECTIONS" default:"18" help:"The most connections that this replica opens. The default fits PgBouncer's default pool of 20, and leaves two for your commands."`
	ShutdownGraceMS           uint32   `name:"shutdown-grace-ms" env:"SHUTDOWN_GRACE_MS" default:"60000" help:"How long requests in flight may take to finish after SIGTERM. Keep it above SETTLE_TIMEOUT_SECONDS."`
}

// Has reports whether the replica has a role.
func (s Server) Has(role string) bool { return slices.Contains(s.Roles, role) }

// Logging holds the settings of the log on standard error.
type Logging struct {
	LogLevel  slog.Level `env:"LOG_LEVEL" default:"info" help:"debug, info, warn or error. debug logs every request."`
	LogFormat string     `env:"LOG_FORMAT" default:"text" enum:"text,json" help:"text or json."`
}

// StartLogging sets the default logger.
func (s Logging) StartLogging() {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if s.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(httpapi.WithRequestIDs(handler)))
}

// release is set by the linker in release builds.
var release string

// Version returns the version of this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	if release == "" {
		return "dev"
	}
	return release
}
