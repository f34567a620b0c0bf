package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"syscall"
)

const (
	roleFacilitator = "facilitator"
	roleDiscovery   = "discovery"
	roleWorker      = "worker"
)

type Serve struct {
	serverSettings    `embed:"" group:"Service"`
	logSettings       `embed:"" group:"Service"`
	storageSettings   `embed:"" group:"Service"`
	networkSettings   `embed:"" group:"Networks"`
	paymentSettings   `embed:"" group:"Payments"`
	catalogSettings   `embed:"" group:"Catalog"`
	historySettings   `embed:"" group:"Catalog"`
	discoverySettings `embed:"" group:"Search"`
	prepaidSettings   `embed:"" group:"Prepaid balances"`
}

type serverSettings struct {
	Host                string   `env:"HOST" default:"127.0.0.1" help:"Address to listen on."`
	Port                uint16   `env:"PORT" default:"8080" help:"Port to listen on."`
	MetricsPort         uint16   `env:"METRICS_PORT" help:"Port for Prometheus metrics at /metrics and Go profiles at /debug/pprof/. Unset, there are none. Keep it private."`
	Roles               []string `env:"ROLES" default:"facilitator,discovery,worker" enum:"facilitator,discovery,worker" help:"What this replica does, comma-separated."`
	BazaarEnabled       bool     `env:"BAZAAR_ENABLED" default:"true" negatable:"" help:"Catalog what is sold, and serve discovery."`
	BodyLimitBytes      uint32   `env:"BODY_LIMIT_BYTES" default:"131072" help:"Largest request body."`
	RateLimitPerMinute  uint32   `env:"RATE_LIMIT_PER_MINUTE" default:"6000" help:"Requests a minute for each client without a key, over all replicas. 0 turns it off."`
	TrustedProxyHops    uint8    `env:"TRUSTED_PROXY_HOPS" default:"0" help:"Proxies in front of Souk that append to X-Forwarded-For."`
	DatabaseConnections uint16   `env:"DATABASE_CONNECTIONS" default:"18" help:"The most connections that this replica opens. The default fits PgBouncer's default pool of 20, and leaves two for your commands."`
	ShutdownGraceMS     uint32   `name:"shutdown-grace-ms" env:"SHUTDOWN_GRACE_MS" default:"60000" help:"How long requests in flight may take to finish after SIGTERM."`
}

func (s serverSettings) has(role string) bool { return slices.Contains(s.Roles, role) }

func (c *Serve) Run(ctx context.Context) error {
	c.startLogging()
	s, err := newService(ctx, c)
	if err != nil {
		if ctx.Err() != nil {
			return nil // Asked to stop while starting.
		}
		return err
	}
	defer s.close()
	listener, err := listen(ctx, c.Host, c.Port, "PORT")
	if err != nil {
		return err
	}
	slog.InfoContext(ctx, "serving", "url", "http://"+listener.Addr().String(), "version", version(), "roles", c.Roles, "networks", c.Networks)
	for _, chain := range s.chains {
		go chain.warnIfUnreachable(ctx)
	}
	return s.run(ctx, listener)
}

// warnIfUnreachable only warns, because a replica must be able to start during an RPC's outage.
func (c chain) warnIfUnreachable(ctx context.Context) {
	if _, err := c.rpc.Health(ctx); err != nil && ctx.Err() == nil {
		slog.WarnContext(ctx, "the RPC does not answer, and no payment can be made until it does", "setting", settingName(c.Network, "RPC_URL"), "error", err)
	}
}

func listen(ctx context.Context, host string, port uint16, portSetting string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is in use; stop what is listening there, or choose another %s", port, portSetting)
	case err != nil:
		return nil, fmt.Errorf("cannot listen (choose another %s or HOST): %w", portSetting, err)
	}
	return listener, nil
}
