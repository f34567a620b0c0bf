package prepaid

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/a2agateway"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/migrations"
	"github.com/souk402/souk/sdk/buyer"
)

// A shop is an agent built on the official SDK, behind a gateway that charges a cent.
type shop struct {
	url      string
	owner    *user
	upstream *httptest.Server
	jobs     atomic.Int32
	leaked   atomic.Bool
	proceed  chan struct{}
}

// Execute answers in capitals. Some words make it use a task, or fail.
func (s *shop) Execute(ctx context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[sdk.Event, error] {
	s.jobs.Add(1)
	text := ec.Message.Parts[0].Text()
	return func(yield func(sdk.Event, error) bool) {
		switch {
		case text == "error":
			yield(nil, errors.New("out of order"))
		case !strings.HasPrefix(text, "task"):
			yield(sdk.NewMessage(sdk.MessageRoleAgent, sdk.NewTextPart(strings.ToUpper(text))), nil)
		case yield(sdk.NewSubmittedTask(ec, ec.Message), nil):
			if strings.Contains(text, "slow") {
				select {
				case <-s.proceed:
				case <-ctx.Done():
				}
			}
			if strings.Contains(text, "fail") {
				yield(sdk.NewStatusUpdateEvent(ec, sdk.TaskStateFailed, nil), nil)
			} else if yield(sdk.NewArtifactEvent(ec, sdk.NewTextPart(strings.ToUpper(text))), nil) {
				yield(sdk.NewStatusUpdateEvent(ec, sdk.TaskStateCompleted, nil), nil)
			}
		}
	}
}

func (w *world) openShop(legacy bool, change func(*a2agateway.Config), extensions ...sdk.AgentExtension) *shop {
	s := &shop{owner: w.newUser(0), proceed: make(chan struct{})}
	mux := http.NewServeMux()
	s.upstream = httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get(a2a.HeaderToken) != "" {
			s.leaked.Store(true)
		}
		mux.ServeHTTP(rw, r)
	}))
	w.t.Cleanup(s.upstream.Close)
	endpoint := sdk.NewAgentInterface(s.upstream.URL+"/rpc", sdk.TransportProtocolJSONRPC)
	card := &sdk.AgentCard{Name: "Crier", SupportedInterfaces: []*sdk.AgentInterface{endpoint}, Capabilities: sdk.AgentCapabilities{Streaming: true, Extensions: extensions}}
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(s.Execute), a2asrv.WithCallInterceptors(must(a2asrv.NewAgentCardEnforcer(card))))
	if legacy {
		endpoint.ProtocolVersion = a2av0.Version
		mux.Handle("/rpc", a2av0.NewJSONRPCHandler(handler))
		mux.Handle(a2a.AgentCardPath, a2asrv.NewAgentCardHandler(a2av0.NewStaticAgentCardProducer(card)))
	} else {
		mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(handler))
		mux.Handle(a2a.AgentCardPath, a2asrv.NewStaticAgentCardHandler(card))
	}

	listener := must(new(net.ListenConfig).Listen(w.t.Context(), "tcp", "127.0.0.1:0"))
	s.url = "http://" + listener.Addr().String()
	config := a2agateway.Config{
		Upstream: must(url.Parse(endpoint.URL)), Card: must(prepaidclient.ReadCard(w.t.Context(), http.DefaultClient, s.upstream.URL)),
		PublicURL: s.url, DID: s.owner.did, Price: a2a.Price{Rate: "0.01", Currency: "USDC", Model: a2a.PerRequest, Required: true},
		Registries: []string{w.url + "/"}, MaxUnpaid: 2, Pool: w.db,
	}
	if change != nil {
		change(&config)
	}
	gateway := must(a2agateway.New(w.t.Context(), config))
	w.background(func(ctx context.Context) error { return gateway.Serve(ctx, listener) })
	w.t.Cleanup(http.DefaultClient.CloseIdleConnections)
	return s
}

var greeting = object{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": object{
	"message": object{"messageId": "m", "role": "ROLE_USER", "parts": []object{{"text": "hi"}}},
}}

func (w *world) ask(s *shop, token string) answer {
	return w.post(s.url, "", greeting, a2a.HeaderToken, token, "A2A-Version", "1.0")
}

func (w *world) awaitDebts(want int64) {
	w.t.Helper()
	waitfor.True(w.t, "the gateway's debts", func() bool { return w.count(`SELECT count(*) FROM a2a_served WHERE owed`) == want })
}

func TestCallerPaysAnOfficialAgentOnlyForDelivery(t *testing.T) {
	for name, legacy := range map[string]bool{"A2A 1.0": false, "A2A 0.3": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			s, payer := w.openShop(legacy, nil), w.newUser(dollar)
			// There are more failures, and more paid calls, than the gateway lets a caller owe for.
			for _, text := range []string{"error", "task fail", "task fail", "one", "task two", "three", "four"} {
				hire, err := payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.url, Text: text, Timeout: time.Minute})
				if fails := text == "error" || text == "task fail"; fails {
					if hire.Paid || err == nil || !strings.Contains(err.Error(), "did not deliver") {
						t.Errorf("%s: got %+v, %v", text, hire, err)
					}
					w.awaitDebts(0)
				} else if err != nil || !hire.Paid || hire.Text != strings.ToUpper(text) || hire.Price != "0.01 USDC" {
					t.Errorf("%s: got %+v, %v", text, hire, err)
				}
			}
			w.wantBalance(s.owner, 4*cent)
			if released := w.get(myTokensPath+"?status=released", payer.Bearer).at().([]any); len(released) != 3 || s.leaked.Load() {
				t.Errorf("%d tokens were released; the agent saw a token: %v", len(released), s.leaked.Load())
			}
			if free, err := payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.upstream.URL, Text: "gratis", Timeout: time.Minute}); err != nil || free.Paid || free.Text != "GRATIS" {
				t.Errorf("a free agent gave %+v, %v", free, err)
			}
		})
	}
}

func TestOfficialAgentStatesItsOwnPrice(t *testing.T) {
	w := newWorld(t)
	payer := w.newUser(dollar)
	unpriced := func(c *a2agateway.Config) { c.Price = a2a.Price{} }
	price := sdk.AgentExtension{URI: a2a.ExtensionURI, Required: true, Params: object{"base_rate": "0.02", "currency": "USDC"}}
	for _, legacy := range []bool{false, true} {
		s := w.openShop(legacy, unpriced, price)
		must(payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.url, Text: "hi", Timeout: time.Minute}))
		w.wantBalance(s.owner, 2*cent)
	}
}

func TestGatewayKeepsTheAuthorsExtension(t *testing.T) {
	w := newWorld(t)
	written := sdk.AgentExtension{URI: a2a.ExtensionURI, Description: "Mine", Params: object{"base_rate": "0.02", "currency": "USDC", "terms": "net"}}
	for rate, given := range map[string]a2a.Price{"0.02": {}, "0.03": {Rate: "0.03", Currency: "USDC", Model: a2a.PerRequest, Required: true}} {
		s := w.openShop(false, func(c *a2agateway.Config) {
			c.Price = given
			c.Card["capabilities"] = bytes.Replace(c.Card["capabilities"], []byte(`"uri"`), []byte(`"required":false,"uri"`), 1)
		}, written)
		card := w.get(s.url+a2a.AgentCardPath, "")
		for _, stated := range []any{card.at("extensions"), card.at("capabilities", "extensions")} {
			for _, want := range []string{"description:Mine", "required:false", "terms:net", "base_rate:" + rate} {
				if !strings.Contains(fmt.Sprint(stated), want) {
					t.Errorf("%v lacks %s", stated, want)
				}
			}
		}
		w.post(s.url, "", greeting).want(402, a2agateway.CodeTokenMissing)
	}
}

func TestGatewayDoesNotStartOnAPriceThatNoTokenCanPay(t *testing.T) {
	w := newWorld(t)
	avt := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(rw, `{"fees":{"settlement_currency":"AVT"}}`)
	}))
	defer avt.Close()
	// A card that names no currency is priced in AVT.
	config := a2agateway.Config{Card: a2a.Card{"pricing": []byte(`{"base_rate":"0.5","payment_required":true}`)}, Registries: []string{w.url}}
	_, err := a2agateway.New(t.Context(), config)
	if _, ok := errors.AsType[a2agateway.PriceError](err); !ok || !strings.Contains(err.Error(), `0.5 in "AVT"`) || !strings.Contains(err.Error(), `settles in "USDC"`) {
		t.Errorf("got %v", err)
	}
	config.Registries = append(config.Registries, avt.URL)
	must(a2agateway.New(t.Context(), config))
}

func TestATaskOpensOnlyToWhoeverPaidForIt(t *testing.T) {
	w := newWorld(t)
	s, payer, stranger := w.openShop(false, func(c *a2agateway.Config) { c.MaxUnpaid = 10 }), w.newUser(dollar), w.newUser(dollar)
	call := func(token, method string, params object) answer {
		return w.post(s.url, "", object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, a2a.HeaderToken, token, "A2A-Version", "1.0")
	}
	send := func(token, member string, value any) answer {
		return call(token, "SendMessage", object{"message": object{"messageId": token[:20], "role": "ROLE_USER", "parts": []object{{"text": "task secret"}}, member: value}})
	}
	paid, theirs, unused := w.authorize(payer, s.owner, "0.01"), w.authorize(stranger, s.owner, "0.01"), w.authorize(stranger, s.owner, "0.01")
	task := send(paid, "metadata", object{"taskId": "the caller's own data"})
	id, contextID := task.text("result", "task", "id"), task.text("result", "task", "contextId")
	own := send(theirs, "contextId", id).text("result", "task", "id")

	const notFound = "Task not found for this payment token"
	for method, param := range map[string]string{
		"GetTask": "id", "tasks/get": "id", "CancelTask": "id", "SubscribeToTask": "id", "tasks/resubscribe": "id",
		"CreateTaskPushNotificationConfig": "taskId", "tasks/pushNotificationConfig/set": "taskId", "tasks/pushNotificationConfig/list": "id",
	} {
		call("", method, object{param: id}).want(402, a2agateway.CodeTokenMissing)
		call(theirs, method, object{param: id}).want(200, notFound)
	}
	for _, params := range []object{{}, {"id": own, "ID": id}, {"id": own, "task_id": id}, {"id": []string{own, id}}} {
		call(theirs, "GetTask", params).want(200, notFound)
	}
	call(theirs, "GetTaskPushNotificationConfig", object{"id": own, "taskId": id}).want(200, notFound)
	for member, value := range map[string]any{"taskId": id, "task_id": id, "referenceTaskIds": []string{own, id}, "contextId": contextID} {
		send(unused, member, value).want(200, notFound)
	}
	if s.jobs.Load() != 2 {
		t.Errorf("the agent did %d jobs", s.jobs.Load())
	}

	send(unused, "referenceTaskIds", []string{own}).want(200, "TASK SECRET")
	send(w.authorize(payer, s.owner, "0.01"), "contextId", contextID).want(200, contextID)
	w.settle(payer, paid, true).want(200)
	w.expireTokens()
	w.exec(`DELETE FROM a2a_served`)
	call(paid, "GetTask", object{"id": id}).want(200, "TASK SECRET")
}

func TestATaskInProgressAtAnUpgradeStaysItsPayers(t *testing.T) {
	w := newWorld(t)
	s, payer := w.openShop(false, nil), w.newUser(dollar)
	defer close(s.proceed)
	token := w.authorize(payer, s.owner, "0.01")
	call := func(method string, params object) answer {
		return w.post(s.url, "", object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, a2a.HeaderToken, token, "A2A-Version", "1.0")
	}
	id := call("SendMessage", object{
		"message":       object{"messageId": "m", "role": "ROLE_USER", "parts": []object{{"text": "task slow"}}},
		"configuration": object{"returnImmediately": true},
	}).text("result", "task", "id")
	waitfor.True(t, "the task's record", func() bool { return w.count(`SELECT count(task_id) FROM a2a_served`) == 1 })
	w.exec(`DROP TABLE a2a_owners; ` + string(must(migrations.Files.ReadFile("00010_gateway.sql"))))
	call("GetTask", object{"id": id}).want(200, id, "TASK_STATE_")
}

func TestDebtWithNoJobIsStillChecked(t *testing.T) {
	w := newWorld(t)
	payer, payee := w.newUser(dollar), w.newUser(0)
	token := w.authorize(payer, payee, "0.01")
	w.settle(payer, token, true).want(200)
	// The first release left such rows.
	must(w.db.Exec(t.Context(), `INSERT INTO a2a_served (digest, token, issuer, payee, caller, expires_at)
		VALUES (sha256($1::text::bytea), $1, $2, $3, $4, now())`, token, w.url, payee.did, payer.did))
	w.openShop(false, func(c *a2agateway.Config) { c.DID = payee.did })
	w.awaitDebts(0)
}

func TestCallerRefusesWhatItCannotJudge(t *testing.T) {
	w := newWorld(t)
	payer := w.newUser(10 * dollar)
	for want, change := range map[string]func(*a2agateway.Config){
		buyer.ErrPrice.Error(): func(c *a2agateway.Config) { c.Price.Rate = "1.01" },
		"no exchange rate":     func(c *a2agateway.Config) { c.Price.Currency, c.Registries = "AVT", []string{w.url + "/unknown"} },
		"does not state":       func(c *a2agateway.Config) { c.DID = "" },
	} {
		s := w.openShop(false, change)
		if _, err := payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.url, Text: "hi", Timeout: time.Minute}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	w.get(myTokensPath, payer.Bearer).want(200, "[]")
}

func TestOfficialClientPaysThroughTheGateway(t *testing.T) {
	w := newWorld(t)
	s, payer := w.openShop(false, nil), w.newUser(dollar)
	card := must(agentcard.DefaultResolver.Resolve(t.Context(), s.url))
	if extensions := card.Capabilities.Extensions; len(extensions) != 1 || extensions[0].URI != a2a.ExtensionURI || extensions[0].Params["base_rate"] != "0.01" {
		t.Fatalf("the card's extensions are %+v", extensions)
	}
	agent := must(a2aclient.NewFromCard(t.Context(), card))
	paying := func(token string) context.Context {
		return a2aclient.AttachServiceParams(t.Context(), a2aclient.ServiceParams{a2a.HeaderToken: {token}, a2a.HeaderIssuer: {w.url}})
	}
	request := func(text string) *sdk.SendMessageRequest {
		return &sdk.SendMessageRequest{Message: sdk.NewMessage(sdk.MessageRoleUser, sdk.NewTextPart(text))}
	}
	if _, err := agent.SendMessage(t.Context(), request("hi")); err == nil || s.jobs.Load() != 0 {
		t.Errorf("an unpaid message gave %v", err)
	}

	// The agent goes on only once the first event is out, so a gateway that buffered would hang.
	token := w.authorize(payer, s.owner, "0.01")
	var taskID sdk.TaskID
	for event, err := range agent.SendStreamingMessage(paying(token), request("task slow")) {
		w.check(err)
		if taskID == "" {
			taskID = event.TaskInfo().TaskID
			s.proceed <- struct{}{}
		}
	}
	if task := must(agent.GetTask(paying(token), &sdk.GetTaskRequest{ID: taskID})); task.Artifacts[0].Parts[0].Text() != "TASK SLOW" {
		t.Errorf("got %+v", task)
	}
	if _, err := agent.ListTasks(t.Context(), &sdk.ListTasksRequest{}); !errors.Is(err, sdk.ErrMethodNotFound) {
		t.Errorf("listing tasks gave %v", err)
	}
	w.awaitDebts(1)
	w.settle(payer, token, true).want(200)
	w.awaitDebts(0)

	// A failure that shows only when the task is fetched is not owed for either.
	later := request("task slow fail")
	later.Config = &sdk.SendMessageConfig{ReturnImmediately: true}
	token = w.authorize(payer, s.owner, "0.01")
	taskID = must(agent.SendMessage(paying(token), later)).TaskInfo().TaskID
	w.awaitDebts(1)
	s.proceed <- struct{}{}
	waitfor.True(t, "the failure to be forgiven", func() bool {
		must(agent.GetTask(paying(token), &sdk.GetTaskRequest{ID: taskID}))
		return w.count(`SELECT count(*) FROM a2a_served WHERE owed`) == 0
	})
}

func TestGatewayRefusals(t *testing.T) {
	w := newWorld(t)
	s, payer := w.openShop(false, nil), w.newUser(dollar)
	var contacted atomic.Bool
	outsider := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { contacted.Store(true) }))
	defer outsider.Close()
	token := w.authorize(payer, s.owner, "0.01")

	w.post(s.url, "", greeting).want(402, a2agateway.CodeTokenMissing, s.owner.did)
	w.post(s.url, "", greeting, a2a.HeaderToken, token, a2a.HeaderIssuer, outsider.URL).want(402, a2agateway.CodeIssuerUntrusted)
	w.ask(s, "apt_"+strings.Repeat("0", 64)).want(402, "Token not found")
	w.ask(s, w.authorize(payer, w.newUser(0), "0.01")).want(402, "not issued for this agent")
	w.ask(s, w.authorize(payer, s.owner, "0.0099")).want(402, a2agateway.CodeUnderpaid)
	w.post(s.url, "", `{"jsonrpc":"2.0","id":1,"method":"GetTask","Method":"SendMessage"}`).want(400)
	w.post(s.url, "", []any{greeting}).want(400)
	w.post(s.url, "", `{"jsonrpc":"2.0","method":"tasks/send"}`).want(200, "-32601")
	if s.jobs.Load() != 0 || contacted.Load() {
		t.Fatalf("%d jobs were done; the outsider was contacted: %v", s.jobs.Load(), contacted.Load())
	}

	copies := together(8, func() answer { return w.ask(s, token) })
	if tally(copies, 200, "HI") != 1 || tally(copies, 402, a2agateway.CodeTokenServed) != 7 || s.jobs.Load() != 1 {
		t.Errorf("one token bought %d jobs", s.jobs.Load())
	}
	s.upstream.Close()
	w.ask(s, w.authorize(payer, s.owner, "0.01")).want(502)
	w.awaitDebts(1)
}

func TestCallerWhoNeverPaysIsCutOff(t *testing.T) {
	w := newWorld(t)
	s, cheat, honest := w.openShop(false, nil), w.newUser(dollar), w.newUser(dollar)
	released, lapsed := w.authorize(cheat, s.owner, "0.01"), w.authorize(cheat, s.owner, "0.01")
	w.ask(s, released).want(200)
	w.ask(s, lapsed).want(200)
	w.settle(cheat, released, false).want(200)

	// Paid, but expired before the gateway looked.
	for range 2 {
		token := w.authorize(honest, s.owner, "0.01")
		w.ask(s, token).want(200)
		w.settle(honest, token, true).want(200)
	}
	w.expireTokens()
	w.ask(s, w.authorize(honest, s.owner, "0.01")).want(200)

	next := w.authorize(cheat, s.owner, "0.01")
	w.ask(s, next).want(429, a2agateway.CodeTooMuchUnpaid)
	w.exec(`UPDATE a2a_served SET served_at = served_at - interval '25 hours'`)
	w.ask(s, next).want(200)
}

// A watcher sees each request before it is sent.
type watcher func(*http.Request)

func (watch watcher) RoundTrip(r *http.Request) (*http.Response, error) {
	watch(r)
	return http.DefaultTransport.RoundTrip(r)
}

func TestCallerWaitsAsLongAsItWasTold(t *testing.T) {
	w := newWorld(t)
	s, payer := w.openShop(false, nil), w.newUser(dollar)
	var timeout time.Duration
	payer.HTTP.Transport = watcher(func(r *http.Request) {
		if deadline, _ := r.Context().Deadline(); r.Header.Get(a2a.HeaderToken) != "" {
			timeout = time.Until(deadline)
		}
	})
	if must(payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.url, Text: "hi", Timeout: 30 * time.Minute})); timeout < 25*time.Minute {
		t.Errorf("the agent was given %s", timeout)
	}
}

func TestBusyCallerLearnsWhetherItPaid(t *testing.T) {
	for name, spent := range map[string]bool{"paid": false, "balance spent meanwhile": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			s, payer := w.openShop(false, nil), w.newUser(cent)
			// While the agent works, the account's other callers push the token off the first page.
			payer.HTTP.Transport = watcher(func(r *http.Request) {
				if r.Header.Get(a2a.HeaderToken) == "" {
					return
				}
				must(w.db.Exec(t.Context(), `INSERT INTO prepaid_tokens (id, caller, payee, amount, stage, expires_at)
					SELECT gen_random_uuid(), $1, 'b', 1, 'released', now() FROM generate_series(1, 200)`, payer.address))
				if spent {
					w.settle(payer, w.authorize(payer, s.owner, "0.01"), true).want(200)
				}
			})
			hire, err := payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.url, Text: "hi", Timeout: time.Minute})
			if hire.Paid == spent || spent && !strings.Contains(err.Error(), "failed") {
				t.Errorf("got %+v, %v", hire, err)
			}
			w.wantBalance(s.owner, cent)
		})
	}
}

// An outage fails the first requests whose bodies hold each of some words.
type outage map[string]int

func (left outage) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.GetBody != nil {
		body = must(io.ReadAll(must(r.GetBody())))
	}
	for word := range left {
		if left[word] > 0 && bytes.Contains(body, []byte(word)) {
			left[word]--
			return nil, errors.New("connection reset")
		}
	}
	return http.DefaultTransport.RoundTrip(r)
}

func TestBriefOutageLeavesNoWorkUnpaid(t *testing.T) {
	w := newWorld(t)
	payer, payee := w.newUser(dollar), w.newUser(0)
	agent := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch body := must(io.ReadAll(r.Body)); {
		case r.Method == http.MethodGet:
			fmt.Fprintf(rw, `{"url":"http://%s","did":%q,"pricing":{"base_rate":"0.01","currency":"USDC","payment_required":true}}`, r.Host, payee.did)
		case bytes.Contains(body, []byte("tasks/get")):
			if r.Header.Get(a2a.HeaderToken) == "" {
				t.Error("the task was followed up without its token")
			}
			fmt.Fprint(rw, `{"result":{"id":"1","status":{"state":"completed"}}}`)
		default:
			fmt.Fprint(rw, `{"result":{"id":"1","status":{"state":"working"}}}`)
		}
	}))
	defer agent.Close()
	payer.HTTP.Transport = outage{"tasks/get": 1, `"success"`: 5}
	must(payer.Hire(t.Context(), prepaidclient.Order{AgentURL: agent.URL, Text: "hi", Timeout: time.Minute}))
	w.wantBalance(payee, cent)
}
