//go:build slow

package upgrade

import (
	"crypto/rand"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

//go:embed testdata/gateway.toml
var gatewayFile string

const jobInput, jobOutput = `{"text":"one two"}`, `{"words":2}`

// A shop is a gateway with a database of its own, in front of an API that counts its calls.
type shop struct {
	*world
	env              harness.Env
	file, url, payee string
	buyer            *keypair.Full
	apiCalls         atomic.Int64
	// The id and token of the job that was finished before the upgrade.
	jobID, jobToken string
}

func newShop(t *testing.T, w *world) *shop {
	port := harness.FreePort()
	s := &shop{
		world: w, env: w.client.With(harness.Env{"DATABASE_URL": pgtest.EmptyURL(t), "PORT": port}), url: "http://127.0.0.1:" + port,
		file: filepath.Join(t.TempDir(), "gateway.toml"), payee: w.NewAccount(0).Address(), buyer: w.NewAccount(funds),
	}
	api := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodPost {
			s.apiCalls.Add(1)
		}
		_, _ = io.WriteString(response, jobOutput)
	}))
	t.Cleanup(api.Close)
	values := strings.NewReplacer("PAYEE", s.payee, "PUBLIC_URL", s.url, "FACILITATOR_URL", w.url, "API_URL", api.URL)
	harness.Check(os.WriteFile(s.file, []byte(values.Replace(gatewayFile)), 0o600))
	return s
}

func (s *shop) open(t *testing.T, v version) *harness.Server {
	return v.listen(t, s.env, "/.well-known/stellar-agent-services.json", "gateway", s.file)
}

func (s *shop) jobsURL() string { return s.url + "/services/word-count/jobs" }

func (s *shop) payCommand() []string { return []string{"pay", "--dev", s.jobsURL(), "-d", jobInput} }

func (s *shop) finishJob(t *testing.T) {
	s.jobID, s.jobToken = uuid.NewString(), base64.RawURLEncoding.EncodeToString([]byte(rand.Text() + rand.Text())[:32])
	headers := []string{x402.HeaderIdempotencyKey, s.jobID, "Job-Token", s.jobToken}
	demand, _ := harness.Send(http.MethodPost, s.jobsURL(), jobInput, headers...)
	var offer x402.PaymentRequired
	harness.Check(x402.DecodeHeader(demand.Header.Get(x402.HeaderPaymentRequired), &offer))
	signed := harness.Must(x402.EncodeHeader(harness.Pay(s.Network, offer, s.buyer.Address(), s.buyer).Payload))
	if _, body := harness.Send(http.MethodPost, s.jobsURL(), jobInput, append(headers, x402.HeaderPaymentSignature, signed)...); !strings.Contains(string(body), jobOutput) {
		t.Fatalf("the job was answered %s", body)
	}
}

// check expects one finished job, and one that souk pay had saved and whose payment was pending.
func (s *shop) check(t *testing.T) {
	if _, body := harness.Send(http.MethodGet, s.url+"/jobs/"+s.jobID+"/result", "", "Job-Token", s.jobToken); !strings.Contains(string(body), jobOutput) {
		t.Errorf("the finished job's result is now %s", body)
	}
	savedJobs := func() int {
		return len(harness.Must(filepath.Glob(filepath.Join(s.client["DATA_DIR"], "jobs", "*"))))
	}
	if savedJobs() != 1 {
		t.Fatalf("the release saved %d jobs", savedJobs())
	}
	current.run(t, s.as(s.buyer), jobOutput, s.payCommand()...)
	if savedJobs() != 0 || s.apiCalls.Load() != 2 {
		t.Errorf("%d saved jobs remain, and the API was called %d times for two jobs", savedJobs(), s.apiCalls.Load())
	}
	s.expectBalance(t, "the gateway's buyer", s.buyer.Address(), funds-2*price)
}
