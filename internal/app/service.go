// Package app assembles a replica of the service from its settings.
//
// It holds no rules. It opens what the parts share, and joins the parts that may not import each other.
package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/origincheck"
)

// A Service is one replica: what its parts share, and the parts themselves.
type Service struct {
	settings   *Settings
	chains     []Chain
	db         *Database
	accessPool *pgxpool.Pool // for API keys and readiness checks
	poolSizes  map[string]int32
	jobs       *jobs.Client
	plan       *jobs.Plan
	gate       *access.Gate
	meter      *access.Meter
	blocked    *access.Blocklist // nil without the facilitator role
	ready      httpapi.Readiness
	router     *gin.Engine
	// routes identifies and rate-limits callers.
	routes *gin.RouterGroup

	tasks   []func(context.Context) error
	closers []func()

	// Each part is nil on a replica whose roles or settings leave it out.
	catalog         *bazaar.Catalog
	checker         *origincheck.Checker
	discovery       *discovery.Service
	facilitator     *facilitator.Facilitator
	paymentNetworks []facilitator.NetworkConfig
	signIn          *signin.Service
	prepaidConfig   prepaid.Config
}

// New checks the settings, opens and migrates the database, and builds the parts that the roles need. Nothing is served until Run.
func New(ctx context.Context, settings *Settings) (*Service, error) {
	s := &Service{settings: settings, plan: jobs.NewPlan(), router: httpapi.NewRouter()}
	for _, step := range []func(context.Context) error{
		s.checkSettings, s.checkPayments, s.checkPrepaid, s.checkSignIn, s.addStorage, s.addAccess,
		s.addCatalog, s.addDiscovery, s.addHistory, s.addPayments, s.addSignIn, s.addBooks, s.addPrepaid,
		s.addOwnKeys, s.addWebhooks, s.addWorker, s.addMonitoring,
	} {
		if err := step(ctx); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Service) has(role string) bool { return s.settings.Has(role) }

// background runs a task from the start of serving until the last request has
// been answered. An error from it stops the service.
func (s *Service) background(task func(context.Context) error) { s.tasks = append(s.tasks, task) }

func (s *Service) onClose(closer func()) { s.closers = append(s.closers, closer) }

func (s *Service) checkSettings(context.Context) (err error) {
	if s.settings.BodyLimitBytes == 0 {
		return setting.Errorf("BODY_LIMIT_BYTES", "it must be above 0")
	}
	if s.settings.MetricsPort != 0 && s.settings.MetricsPort == s.settings.Port {
		return setting.Errorf("METRICS_PORT", "it must differ from PORT, which is public")
	}
	if s.settings.SelfServiceKeyXLM <= 0 {
		return setting.Errorf("SELF_SERVICE_KEY_XLM_PER_HOUR", "it must be above 0")
	}
	if err := s.settings.checkCatalog(s.settings.Networks); err != nil {
		return err
	}
	if s.poolSizes, err = s.settings.PoolSizes(); err != nil {
		return err
	}
	s.chains, err = s.settings.Served()
	return err
}

func (s *Service) addStorage(ctx context.Context) (err error) {
	if s.db, err = s.settings.EnsureDatabase(ctx, s.poolSizes["general"], postgres.Migrate); err != nil {
		return err
	}
	s.onClose(s.db.Close)
	s.jobs, err = jobs.NewClient(s.db.Pool)
	return err
}

func (s *Service) addAccess(ctx context.Context) error {
	// A revocation or a probe must not queue behind a flood of discovery reads.
	pool, err := s.pool(ctx, "access")
	if err != nil {
		return err
	}
	s.accessPool = pool
	s.ready.Add("database", func(ctx context.Context) httpapi.Status { return s.databaseReady(ctx, pool) })
	s.gate, err = access.NewGate(ctx, pool, access.GateConfig{
		RatePerMinute:        int(s.settings.RateLimitPerMinute),
		TrustedProxyHops:     int(s.settings.TrustedProxyHops),
		SelfService:          s.settings.selfService(),
		VoucherRoutes:        []string{"/verify", "/settle"},
		VoucherRatePerMinute: int(s.settings.VoucherRateLimitPerMinute),
	})
	if err != nil {
		return err
	}
	s.background(s.gate.Run)
	s.routes = s.router.Group("", facilitator.ProtocolErrors, s.gate.Handle, httpapi.LimitBody(int64(s.settings.BodyLimitBytes)))

	s.meter = access.NewMeter(pool)
	s.meter.Register(s.plan)
	if s.has(RoleFacilitator) {
		s.meter.Routes(s.routes)
		s.background(s.meter.Run)
		s.blocked, err = access.NewBlocklist(ctx, func(ctx context.Context) ([]string, error) { return bazaar.BlockedAccounts(ctx, pool) })
		s.background(s.blocked.Run)
	}
	return err
}

// databaseReady lets a replica that only serves discovery go on reading from a database that cannot be written.
func (s *Service) databaseReady(ctx context.Context, pool *pgxpool.Pool) httpapi.Status {
	err := postgres.CheckWritable(ctx, pool)
	if errors.Is(err, postgres.ErrDiskFull) || errors.Is(err, postgres.ErrReadOnly) {
		return httpapi.Status{OK: !s.has(RoleFacilitator) && !s.has(RoleWorker), Detail: err.Error()}
	}
	return httpapi.Status{OK: err == nil}
}

func (s *Service) addWorker(ctx context.Context) error {
	if !s.has(RoleWorker) {
		return nil
	}
	pool, err := s.pool(ctx, "jobs")
	if err != nil {
		return err
	}
	s.background(func(ctx context.Context) error { return jobs.Run(ctx, pool, s.plan) })
	return nil
}

func (s *Service) addMonitoring(ctx context.Context) error {
	s.router.Match(httpapi.ReadMethods, "/health", func(c *gin.Context) {
		httpapi.JSON(c, http.StatusOK, gin.H{"status": "ok", "version": Version()})
	})
	s.router.Match(httpapi.ReadMethods, "/ready", s.ready.Handle)
	s.routes.Match(httpapi.ReadMethods, "/openapi.json", httpapi.AllowAnyOrigin, func(c *gin.Context) {
		c.Data(http.StatusOK, "application/json", docs.OpenAPI())
	})
	if s.settings.MetricsPort == 0 {
		return nil
	}
	listener, err := Listen(ctx, s.settings.Host, s.settings.MetricsPort, "METRICS_PORT")
	if err != nil {
		return err
	}
	metrics := http.NewServeMux()
	metrics.Handle("GET /metrics", promhttp.Handler())
	metrics.HandleFunc("GET /debug/pprof/", pprof.Index)
	metrics.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	s.background(func(ctx context.Context) error { return httpapi.Serve(ctx, listener, metrics, time.Second) })
	return nil
}

// Run serves until ctx ends or a task fails.
func (s *Service) Run(ctx context.Context, listener net.Listener) error {
	for _, chain := range s.chains {
		go chain.warnIfUnreachable(ctx)
	}
	// Tasks outlive ctx, because a settlement in flight needs them to learn its outcome.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	group, serving := errgroup.WithContext(ctx)
	for _, task := range s.tasks {
		group.Go(func() error { return task(working) })
	}
	group.Go(func() error {
		defer stopWork()
		return httpapi.Serve(serving, listener, s.router, time.Duration(s.settings.ShutdownGraceMS)*time.Millisecond)
	})
	return group.Wait()
}

// Routes lists the routes that the service answers.
func (s *Service) Routes() gin.RoutesInfo { return s.router.Routes() }

// Close releases the database connections and child processes. Call it after Run has returned.
func (s *Service) Close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

// Listen opens a TCP port. Its error advises changing the named setting.
func Listen(ctx context.Context, host string, port uint16, portSetting string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is in use; stop what is listening there, or choose another %s", port, portSetting)
	case err != nil:
		return nil, fmt.Errorf("cannot listen (choose another %s or HOST): %w", portSetting, err)
	}
	return listener, nil
}
