package gatewaytest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

// What the starter file's service costs, takes and gives.
const (
	Price  = 100_000
	Input  = `{"text":"one two three"}`
	Output = `{"words":3}`
)

// Options say how a seller differs from the starter file.
type Options struct {
	Charge jobapi.Charge
	// Edits are pairs of old and new text in the file.
	Edits []string
	Hold  time.Duration
	// Killable runs the gateway as a process of its own.
	Killable bool
	// Beside is a seller whose database and payee this one shares.
	Beside *Seller
	// Database is the URL of the database to use. By default there is a new one.
	Database string
}

// A Seller is a gateway with its own upstream API, payee and buyer.
type Seller struct {
	*Env
	// The connections of the gateway: from buyers, to the facilitator, and to the API at /count.
	Front, Facilitator, Upstream *Spy

	ManifestURL, CreateURL, PayTo string
	Buyer                         *buyer.Buyer
	Payer                         *keypair.Full // the key that Buyer pays with
	DB                            *pgxpool.Pool
	// Gateway is nil if it runs in a process of its own.
	Gateway *gateway.Gateway

	t        *testing.T
	settings settings
	listener *net.TCPListener
	mu       sync.Mutex
	process  *exec.Cmd
}

// settings are what is needed to start a gateway, in this process or in another.
type settings struct {
	File, Database, RPC, FacilitatorKey string
	HoldMilliseconds                    int64
}

// Open starts a seller that lasts until the test ends.
func (env *Env) Open(t *testing.T, options Options) *Seller {
	t.Helper()
	s := &Seller{Env: env, t: t}
	if beside := options.Beside; beside != nil {
		s.PayTo, s.settings.Database = beside.PayTo, beside.settings.Database
	} else {
		s.PayTo, s.settings.Database = env.NewAccount(0).Address(), options.Database
	}
	if s.settings.Database == "" {
		s.settings.Database = pgtest.URL(t)
	}
	s.listener = must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { _ = s.listener.Close() })
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.listener.Addr().String()})
	proxy.Transport, proxy.ErrorLog = &http.Transport{DisableKeepAlives: true}, log.New(io.Discard, "", 0)
	s.Front, s.Facilitator, s.Upstream = NewSpy(t, proxy), NewSpy(t, env.facilitator), NewSpy(t, http.HandlerFunc(countWords))
	s.ManifestURL, s.CreateURL = s.Front.URL+jobapi.ManifestPath, s.Front.URL+"/services/word-count/jobs"
	s.Payer = env.NewAccount(1000 * Price)
	s.Buyer = &buyer.Buyer{
		Signer: buyer.KeySigner{Key: s.Payer}, Max: "1",
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: env.RPC, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
	}
	file := strings.NewReplacer(append(options.Edits,
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", s.PayTo),
		`# charge = "on-success"`, fmt.Sprintf("charge = %q", cmp.Or(options.Charge, jobapi.OnSuccess)),
		"# payment_timeout_seconds = 60", "payment_timeout_seconds = 300",
		"http://127.0.0.1:8402", s.Front.URL, "http://127.0.0.1:8080", s.Facilitator.URL, "http://127.0.0.1:3000", s.Upstream.URL,
	)...).Replace(gateway.Starter)
	s.settings.File, s.settings.RPC, s.settings.HoldMilliseconds = file, env.URL, options.Hold.Milliseconds()
	s.DB = pgtest.Open(t, s.settings.Database)
	if options.Killable {
		s.start()
		t.Cleanup(s.kill)
	} else {
		s.Gateway = s.settings.open(t.Context(), 0)
		t.Cleanup(s.Gateway.Pool.Close)
		background(t, func(ctx context.Context) error { return s.Gateway.Serve(ctx, s.listener) })
	}
	return s
}

func countWords(w http.ResponseWriter, r *http.Request) {
	var input map[string]string
	_ = json.UnmarshalRead(r.Body, &input)
	fmt.Fprintf(w, `{"words":%d}`, len(strings.Fields(input["text"])))
}

// Payments returns the payee's balance as a multiple of the price.
func (s *Seller) Payments() float64 { return float64(s.Balance(s.USDC(), s.PayTo)) / Price }

func (s settings) open(ctx context.Context, heartbeatTimeout time.Duration) *gateway.Gateway {
	return must(gateway.New(ctx, gateway.Config{
		Shop: must(gateway.Load(ctx, Schemas, s.File, nil)), Pool: must(postgres.Open(ctx, s.Database, "gateway", 4)),
		RPC: must(rpcqueue.NewClient(stellar.Testnet.Passphrase, s.RPC)), FacilitatorKey: s.FacilitatorKey,
		Hold: time.Duration(s.HoldMilliseconds) * time.Millisecond, HeartbeatTimeout: heartbeatTimeout,
	}))
}

const gatewayVariable = "SOUK_TEST_GATEWAY"

func serveIfGateway() {
	var s settings
	if json.Unmarshal([]byte(os.Getenv(gatewayVariable)), &s) != nil {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test's process ends
		os.Exit(0)
	}()
	ctx := context.Background()
	log.Fatal(s.open(ctx, 250*time.Millisecond).Serve(ctx, must(net.FileListener(os.NewFile(3, "listener")))))
}

func (s *Seller) start() {
	socket := must(s.listener.File())
	defer socket.Close()
	s.process = exec.CommandContext(s.t.Context(), os.Args[0])
	s.process.Env = append(os.Environ(), gatewayVariable+"="+string(must(json.Marshal(s.settings))))
	s.process.ExtraFiles, s.process.Stderr = []*os.File{socket}, os.Stderr
	must(s.process.StdinPipe())
	if err := s.process.Start(); err != nil {
		s.t.Error(err)
	}
}

func (s *Seller) kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

// Crash kills a killable gateway with SIGKILL, and starts another on its database.
func (s *Seller) Crash() { s.CrashDuring(func() {}) }

// CrashDuring is Crash with no gateway running until the function returns.
func (s *Seller) CrashDuring(meanwhile func()) {
	s.kill()
	meanwhile()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start()
}

// ChangeFacilitatorKey is Crash, with another API key for the next gateway.
func (s *Seller) ChangeFacilitatorKey(key string) {
	s.CrashDuring(func() { s.settings.FacilitatorKey = key })
}
