package conformance

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	. "github.com/souk402/souk/internal/gateway/gatewaytest" //nolint:revive // The table of faults reads better without the prefix.
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) { Main(m) }

func configFor(s *Seller, pay bool) Config {
	return Config{
		Buyer: s.Buyer, Manifests: jobapi.Reader{Schemas: Schemas, Development: true},
		RPC:     func(stellar.Network) (*stellarrpc.Client, error) { return s.RPC, nil },
		Guarded: outbound.NewClient(outbound.Config{Policy: outbound.Policy{AllowLoopback: true}}),
		Pay:     pay, Timeout: time.Minute, Progress: func(string) {},
	}
}

func verify(t *testing.T, s *Seller, config Config) *Report {
	t.Helper()
	report, err := Verify(t.Context(), config, s.ManifestURL)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func wantFinding(t *testing.T, report *Report, rule string, result Result) {
	t.Helper()
	if !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Rule == rule && f.Result == result }) {
		t.Errorf("want %s %s; the rules that failed are %v", rule, result, report.Failed())
	}
}

func TestOurGatewayConformsAndEveryRuleCheckedHasAFaultHere(t *testing.T) {
	t.Parallel()
	env := NewEnv(t)
	tested := []string{"P2", "J9", "Q5", "Q6", "I1", "I2", "I3"}
	for _, fault := range faults() {
		tested = append(tested, fault.rule)
	}
	for _, options := range []Options{{}, {Charge: jobapi.Upfront, Hold: time.Millisecond}} {
		s := env.Open(t, options)
		if free := verify(t, s, configFor(s, false)); free.Level != 1 || !free.LoadSafe || s.Facilitator.Calls("/verify") > 0 {
			t.Errorf("without paying: got %+v", free)
		}
		report := verify(t, s, configFor(s, true))
		if report.Level != 3 || !report.LoadSafe || report.Identified || s.Payments() != 1 {
			t.Errorf("got level %d after %v payments", report.Level, s.Payments())
		}
		for _, finding := range report.Findings {
			if finding.Result != Pass && finding.Check != Identity || !slices.Contains(tested, finding.Rule) {
				t.Errorf("%+v did not pass, or is never shown to fail", finding)
			}
		}
	}
}

// A fault is a way for a provider to break a rule.
type fault struct {
	rule      string
	result    Result
	paid      bool // whether only a paid run can see it
	level     int
	intercept Interceptor
}

func header(name, value string) Interceptor {
	return Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) { answer.Header().Set(name, value) })
}

func challenge(change func(*x402.PaymentRequired)) Interceptor {
	return Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) {
		var required x402.PaymentRequired
		if x402.DecodeHeader(answer.Header().Get(x402.HeaderPaymentRequired), &required) == nil {
			change(&required)
			encoded, _ := x402.EncodeHeader(required)
			answer.Header().Set(x402.HeaderPaymentRequired, encoded)
		}
	})
}

// instead changes the status of the answers that say something.
func instead(saying string, status int) Interceptor {
	return Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) {
		if strings.Contains(answer.Body.String(), saying) {
			answer.Code = status
		}
	})
}

func when(applies func(*http.Request) bool, intercept Interceptor) Interceptor {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if applies(r) {
			intercept(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

func quotingToken(inAnswersWith string) Interceptor {
	return Rewrite(func(r *http.Request, answer *httptest.ResponseRecorder) {
		if body := answer.Body.String(); strings.Contains(body, inAnswersWith) {
			answer.Body.Reset()
			fmt.Fprintf(answer.Body, `{"sent":%q,%s`, r.Header.Get(jobapi.HeaderJobToken), body[1:])
		}
	})
}

func faults() []fault {
	var asked, repeated atomic.Int32
	posts := func(r *http.Request) bool { return r.Method == http.MethodPost }
	reads := func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/jobs/") }
	const output = `"outputSchema":\{`
	return []fault{
		{"M1", Fail, false, 0, header("Content-Type", "text/html")},
		{"M3", Fail, false, 0, Replace(`"baseUrl"`, `"a":1,"a":1,"baseUrl"`)},
		{"M4", Warning, false, 1, header("Cache-Control", "max-age=301")},
		{"M5", Fail, false, 0, Replace(`"baseUrl":"[^"]*`, `"baseUrl":"https://other.example`)},
		{"M6", Fail, false, 0, Replace(`"provider":\{`, `"provider":{"homepage":"http://shop.example",`)},
		{"M7", Fail, false, 0, Replace(`"services":\[(.*)\]`, `"services":[$2,$2]`)},
		{"M8", Fail, false, 0, Replace(`provider@1`, `provider@2`)},
		{"M9", Fail, false, 0, Replace(`"maxTimeoutSeconds":300`, `"maxTimeoutSeconds":301`)},
		{"P1", Fail, false, 0, Replace(`"scheme"`, `"amount":"1","scheme"`)},
		{"P11", Fail, false, 0, Replace(`"payTo":"G\w{20}`, `"payTo":"G`+strings.Repeat("A", 20))},
		{"S2", Warning, false, 1, Replace(`"expectedDurationSeconds":1`, `"expectedDurationSeconds":151`)},
		{"S4", Fail, false, 0, Replace(output+`"type":"object"`, `"outputSchema":{"type":"array"`)},
		{"S5", Fail, false, 0, Replace(output, `"outputSchema":{"$$ref":"other.json",`)},
		{"S6", Fail, false, 0, Replace(output, `"outputSchema":{"title":"`+strings.Repeat("a", 33000)+`",`)},
		{"S9", Fail, false, 0, Replace(`\{"words":2\}`, `{}`)},

		{"P8", Fail, false, 0, instead(jobapi.CodeInvalidInput, 402)},
		{"P8", Fail, false, 0, instead(jobapi.CodePayloadTooLarge, 402)},
		{"J1", Fail, false, 0, instead("both or neither", 402)},
		{"J10", Fail, false, 0, instead(jobapi.CodeJobNotFound, 403)},
		{"J11", Fail, false, 0, when(reads, Answer(402, `{}`))},
		{"J17", Warning, false, 1, header("Access-Control-Allow-Headers", "Content-Type")},
		{"J17", Warning, false, 1, header("Access-Control-Expose-Headers", "Location")},
		{"E1", Fail, false, 0, header("Content-Type", "application/json")},
		{"E2", Fail, false, 0, quotingToken(`"code"`)},

		{"P3", Fail, true, 1, header(x402.HeaderPaymentRequired, "")},
		{"P4", Fail, true, 1, challenge(func(c *x402.PaymentRequired) { c.Accepts[0].Amount = "100001" })},
		{"P5", Fail, true, 1, challenge(func(c *x402.PaymentRequired) { c.Resource.URL = "http://backend/jobs" })},
		{"P6", Warning, false, 1, challenge(func(c *x402.PaymentRequired) { c.Extensions = nil })},
		{"J2", Fail, true, 1, when(func(r *http.Request) bool {
			return posts(r) && r.Header.Get(jobapi.HeaderJobID)+r.Header.Get(jobapi.HeaderJobToken) == ""
		}, instead("", 401))},
		{"Q1", Fail, false, 1, when(func(r *http.Request) bool { return posts(r) && asked.Add(1) > 20 }, Answer(500, ``))},

		{"J3", Fail, true, 1, quotingToken(`"jobId"`)},
		{"J4", Fail, true, 1, Replace(`"jobId":"`, `"jobId":"x`)},
		{"J8", Fail, true, 1, instead(`"succeeded","charge"`, 201)},
		{"J14", Fail, true, 1, Replace(`"succeeded","charge"`, `"failed","charge"`)},
		{"J15", Fail, true, 1, Replace(`"expiresAt":"\d+`, `"expiresAt":"2001`)},
		{"J16", Fail, true, 1, Replace(`"transaction":"\w{8}`, `"transaction":"00000000`)},
		{"J16", Fail, true, 1, Replace(`"amount":"100000","payTo"`, `"amount":"1","payTo"`)},
		{"S1", Fail, true, 1, Replace(`\{"words":2\},"payment"`, `{"words":"2"},"payment"`)},
		{"P10", Warning, true, 3, header(x402.HeaderPaymentResponse, "")},

		{"J5", Fail, true, 2, Rewrite(func(r *http.Request, answer *httptest.ResponseRecorder) {
			if posts(r) && answer.Code == 200 && repeated.Add(1) > 1 {
				answer.Code = 402
			}
		})},
		{"J6", Fail, true, 2, instead(jobapi.CodeIdempotencyKeyReused, 402)},
		{"J10", Fail, true, 2, acceptingAnyToken()},
		{"J12", Fail, true, 2, when(reads, Replace(`"words":2`, `"words":3`))},
		{"P9", Fail, true, 2, instead(jobapi.CodePaymentAlreadyUsed, 200)},
	}
}

func acceptingAnyToken() Interceptor {
	var token atomic.Value
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get(x402.HeaderPaymentSignature) != "" {
			token.CompareAndSwap(nil, r.Header.Get(jobapi.HeaderJobToken))
		} else if known, ok := token.Load().(string); ok && r.Method == http.MethodGet {
			r.Header.Set(jobapi.HeaderJobToken, known)
		}
		server.ServeHTTP(w, r)
	}
}

func TestAProviderThatBreaksARuleIsCaught(t *testing.T) {
	t.Parallel()
	env := NewEnv(t)
	// Paid runs mostly wait for a ledger, so several sellers take the faults in turn.
	sellers := make(chan *Seller, 3)
	for range cap(sellers) {
		sellers <- env.Open(t, Options{})
	}
	for _, fault := range faults() {
		t.Run(fault.rule, func(t *testing.T) {
			t.Parallel()
			s := <-sellers
			defer func() { sellers <- s }()
			s.Front.Intercept(fault.intercept)
			before := s.Payments()
			report := verify(t, s, configFor(s, fault.paid))
			wantFinding(t, report, fault.rule, fault.result)
			if report.Level != fault.level || report.LoadSafe && fault.rule == "Q1" || report.has(Challenge, Fail) && s.Payments() > before {
				t.Errorf("got level %d, want %d; failed: %v", report.Level, fault.level, report.Failed())
			}
		})
	}
	s := env.Open(t, Options{})
	t.Run("J9", func(t *testing.T) {
		var skipped atomic.Int64
		config := configFor(s, true)
		config.clock = func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }
		s.Front.Intercept(Rewrite(func(*http.Request, *httptest.ResponseRecorder) { skipped.Add(int64(33 * time.Second)) }))
		wantFinding(t, verify(t, s, config), "J9", Fail)
	})
	t.Run("Q5 Q6", func(t *testing.T) {
		var queued atomic.Bool
		s.Front.Intercept(Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) {
			if body := answer.Body.String(); strings.Contains(body, `"jobId"`) && !queued.Swap(true) {
				answer.Code, answer.Body = http.StatusAccepted, bytes.NewBufferString(`{"status":"queued"}`)
				answer.Header().Set("Retry-After", "0")
			}
		}))
		report := verify(t, s, configFor(s, true))
		wantFinding(t, report, "Q5", Warning)
		wantFinding(t, report, "Q6", Warning)
	})
	t.Run("J16 with no transfer", func(t *testing.T) {
		s.Front.Intercept(nil)
		s.Facilitator.Once("/settle", Answer(200, `{"success":true,"transaction":"`+strings.Repeat("0", 64)+`"}`))
		config := configFor(s, true)
		config.Timeout = 100 * time.Millisecond
		wantFinding(t, verify(t, s, config), "J16", Fail)
	})
	t.Run("Q1 with answers too large to hold at once", func(t *testing.T) {
		s.Front.Intercept(Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) {
			if answer.Code == http.StatusPaymentRequired {
				answer.Body.WriteString(strings.Repeat(" ", 1<<20))
			}
		}))
		defer s.Front.Intercept(nil)
		wantFinding(t, verify(t, s, configFor(s, false)), "Q1", Fail)
	})
	t.Run("P2", func(t *testing.T) {
		s.Freeze(s.USDC(), s.PayTo)
		wantFinding(t, verify(t, s, configFor(s, false)), "P2", Fail)
	})
}

func TestS8AURLInTheOutputMustLeadSomewhere(t *testing.T) {
	t.Parallel()
	s := NewEnv(t).Open(t, Options{})
	for status, want := range map[int]Result{200: Pass, 403: Skipped, 404: Fail} {
		output := fmt.Sprintf(`{"words":2,"files":[{"url":"%s/file"}]}`, s.Upstream.URL)
		s.Upstream.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			map[string]Interceptor{"/count": Answer(200, output), "/file": Answer(status, ``)}[r.URL.Path](w, r, server)
		})
		wantFinding(t, verify(t, s, configFor(s, true)), "S8", want)
	}
}

func TestIdentity(t *testing.T) {
	t.Parallel()
	s := NewEnv(t).Open(t, Options{Edits: []string{"# stores_inputs = false", "agent_id = 7"}})
	file := fmt.Sprintf(`{"x402":true,"services":[{"name":"web","endpoint":%q},{"name":"stellar-agent-services","endpoint":%q,"version":"1"}]}`,
		s.Front.URL, s.ManifestURL)
	data := func(text string) string {
		return "data:application/json;base64," + base64.StdEncoding.EncodeToString([]byte(text))
	}
	s.Upstream.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = io.WriteString(w, file) })
	for _, tt := range []struct {
		name              string
		agent             uint32
		uri, wallet, ipfs string
		rule              string
		result            Result
	}{
		{"in a data URI", 7, data(file), s.PayTo, "", "I1", Pass},
		{"at a URL", 7, s.Upstream.URL + "/agent.json", s.PayTo, "", "I1", Pass},
		{"on IPFS", 7, "ipfs://bafy", s.PayTo, s.Upstream.URL, "I1", Pass},
		{"on IPFS, with no gateway", 7, "ipfs://bafy", s.PayTo, "", "I1", Skipped},
		{"no x402 flag", 7, data(strings.Replace(file, "true", "false", 1)), s.PayTo, "", "I1", Warning},
		{"no web endpoint", 7, data(strings.Replace(file, "web", "mail", 1)), s.PayTo, "", "I1", Warning},
		{"no file", 7, "", s.PayTo, "", "I1", Fail},
		{"another manifest", 7, data(strings.Replace(file, ".json", ".old", 1)), s.PayTo, "", "I1", Fail},
		{"another version", 7, data(strings.Replace(file, `"1"`, `"2"`, 1)), s.PayTo, "", "I1", Fail},
		{"no such agent", 8, data(file), s.PayTo, "", "I2", Fail},
		{"another wallet", 7, data(file), s.Buyer.Signer.Address(), "", "I3", Fail},
		{"no wallet", 7, data(file), "", "", "I3", Fail},
	} {
		t.Run(tt.rule+" "+tt.name, func(t *testing.T) {
			config := configFor(s, false)
			config.IPFSGateway = tt.ipfs
			config.Registry = stellar.MustAddress(s.Deploy(func(call *soroban.Call) xdr.ScVal {
				switch {
				case call.Function == "agent_exists":
					return xdr.ScVal{Type: xdr.ScValTypeScvBool, B: new(uint32(*call.Args[0].U32) == tt.agent)}
				case call.Function == "agent_uri" && tt.uri == "":
					call.Fail(2) // UriNotSet
				case call.Function == "agent_uri":
					return scval.String(tt.uri)
				case call.Function == "get_agent_wallet" && tt.wallet != "":
					return stellar.MustAddress(tt.wallet).ScVal()
				}
				return xdr.ScVal{Type: xdr.ScValTypeScvVoid}
			}))
			report := verify(t, s, config)
			if wantFinding(t, report, tt.rule, tt.result); report.Identified != (tt.result == Pass || tt.result == Warning) || report.Level != 1 {
				t.Errorf("identified is %v, at level %d", report.Identified, report.Level)
			}
		})
	}
}
