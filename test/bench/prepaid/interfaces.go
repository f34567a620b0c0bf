package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const samples = 21

// A survey times each interface once the tables have been seeded.
type survey struct {
	*rig
	*caller
	busy   *account // has the long history
	seller string   // the payee's provider key
	names  []string
	times  map[string]harness.Times
}

func (r *rig) timeInterfaces(ctx context.Context) {
	small, large := r.survey(ctx, *entries/1000), r.survey(ctx, *entries)
	harness.Table("Median", fmt.Sprint(*entries/1000, " entries added"), fmt.Sprint(*entries, " added"))
	for _, name := range large.names {
		harness.Row(name, small.times[name].Median(), large.times[name].Median())
	}
}

func (r *rig) survey(ctx context.Context, size int) *survey {
	s := &survey{rig: r, busy: r.newAccount(ctx), times: map[string]harness.Times{}}
	s.seller = harness.Must(r.payee.NewKey(ctx, "provider")).Secret
	r.seed(ctx, s.busy, size)
	s.caller = r.dial(ctx)
	for range samples {
		s.accountRoutes()
		s.tokenRoutes()
		s.billingRoutes(size)
	}
	s.commands(ctx)
	s.jobs(ctx)
	return s
}

func (s *survey) note(name string, took time.Duration) {
	if s.times[name] == nil {
		s.names = append(s.names, name)
	}
	s.times[name] = append(s.times[name], took)
}

func (s *survey) time(name string, work func()) { s.note(name, harness.Timed(work)) }

// route times a request. In its name, {} stands for the value, and a comma starts a remark.
func (s *survey) route(name, value, bearer, body, want string) (answer []byte) {
	request, _, _ := strings.Cut(strings.ReplaceAll(name, "{}", value), ",")
	s.time(name, func() { answer = s.send(request, bearer, body, want) })
	return answer
}

func (s *survey) accountRoutes() {
	const path = "/api/v1/prepaid"
	owner := s.busy.Bearer
	s.route("GET "+path, "", "", "", "treasury")
	challenge := s.route("GET "+path+"/auth?account={}", s.busy.owner.Address(), "", "", "transaction")
	tx, _ := harness.Must(txnbuild.TransactionFromXDR(member(challenge, "transaction"))).Transaction()
	proof := harness.Must(harness.Must(tx.Sign(stellar.Testnet.Passphrase, s.busy.owner)).Base64())
	s.route("POST "+path+"/auth", "", "", `{"transaction":"`+proof+`"}`, "token")
	s.route("POST "+path+"/agent-token", "", s.busy.key, "", "token")
	s.route("GET "+path+"/account", "", owner, "", "available")
	s.route("GET "+path+"/entries?limit=200", "", owner, "", "counterparty")
	s.route("GET "+path+"/entries?before=3, the last page", "", owner, "", "[")
	key := s.route("POST "+path+"/keys", "", owner, `{"kind":"consumer"}`, "spk_")
	s.route("GET "+path+"/keys", "", owner, "", "kind")
	s.route("DELETE "+path+"/keys/{}", member(key, "id"), owner, "", "")
	s.route("POST "+path+"/deposits?amount=1, unpaid", "", "", "", "payment_required")
	s.route("GET "+path+"/deposits", "", owner, "", "transaction")
	s.route("GET "+path+"/withdrawals", "", owner, "", "[")
}

func (s *survey) tokenRoutes() {
	const path = a2a.RegistryPath
	s.route("GET "+a2a.RegistryCardPath, "", "", "", "fees")
	var token string
	s.time("POST "+path+"/authorize", func() { token = member(s.authorize(s.busy, s.payee), "token") })
	s.time("POST "+path+"/verify", func() { s.verify(token, s.payee) })
	s.time("POST "+path+"/settle", func() { s.settle(s.busy, token) })
	s.time("POST "+path+"/authorize, with many expired", func() { token = member(s.authorize(s.payee, s.busy), "token") })
	s.route("POST "+path+"/release", "", s.payee.Bearer, `{"token":"`+token+`"}`, "released")
	s.route("POST "+path+"/release-by-id/{}", member(s.authorize(s.busy, s.payee), "token_id"), s.busy.Bearer, "", "released")
	for _, query := range []string{"", "?status=consumed", "?status=expired", "?status=failed"} {
		s.route("GET "+path+"/my-tokens"+query, "", s.busy.Bearer, "", "[")
		s.route("GET "+path+"/my-tokens"+query+", with many expired", "", s.payee.Bearer, "", "[")
	}
}

func (s *survey) billingRoutes(size int) {
	const path = mcpbilling.Path
	var answer []byte
	s.time("POST "+mcpbilling.ProxyPath, func() { answer = s.proxy(s.busy) })
	s.time("POST "+mcpbilling.ProxyPath+", with a key", func() { s.proxy(s.busy, "Idempotency-Key: "+rand.Text()) })
	s.time("POST "+path+"/meter", func() { s.meter(s.busy) })
	s.route("PUT "+path+"/allowances/{}", s.payee.owner.Address(), s.busy.key, `{"remaining_cents":1}`, "remaining")
	s.route("POST "+path+"/meter, by the provider", "", s.seller, `{"tool_name":"echo","agent_id":"`+s.busy.owner.Address()+`"}`, "signature")
	s.route("GET "+path+"/balance", "", s.busy.key, "", "balance_cents")
	s.route("PUT "+path+"/provider", "", s.seller, string(harness.Must(json.Marshal(s.provider()))), "provider_id")
	s.route("PUT "+path+"/tools/echo", "", s.seller, "{}", "tool_id")
	s.route("GET "+path+"/tools?limit=200", "", "", "", "tool_id")
	s.route("GET "+path+"/receipts?limit=200", "", s.busy.key, "", "signature")
	s.route("GET "+path+"/receipts?before={}, a deep page", fmt.Sprintf("rcpt_%032x", size+size/10+1), s.seller, "", "signature")
	s.route("GET "+path+"/receipts/{}", member(answer, "receipt_id"), s.busy.key, "", `"valid":true`)

	var envelope mcpbilling.Envelope
	harness.Check(json.Unmarshal(answer, &envelope))
	s.route("POST "+mcpbilling.VerifyPath, "", "", string(harness.Must(json.Marshal(envelope.Meta.Receipt))), `"valid":true`)
	s.route("GET "+mcpbilling.VerifyPath, "", "", "", "")
	s.route("GET /verify", "", "", "", "receipt")
}

// commands runs each once. Deposits and withdrawals wait for the sandbox's ledger.
func (s *survey) commands(ctx context.Context) {
	env := s.env.With(harness.Env{"SOUK_URL": s.souk.URL, "SOUK_PAYER_SECRET": s.busy.owner.Seed()})
	command := func(words string, values ...string) {
		s.time("souk "+words, func() { harness.Run(env, append(strings.Fields(words), values...)...) })
	}
	s.route("POST /api/v1/prepaid/withdrawals", "", s.payee.Bearer, `{"amount":"1"}`, "pending")
	for _, words := range []string{"balance", "key", "deposit 1", "withdraw 1", "reconcile"} {
		command("prepaid " + words)
	}
	command("prepaid book", s.payTreasuryUnseen())

	var gateway *harness.Server
	s.time("souk gateway a2a, until it serves", func() {
		port := harness.FreePort()
		gateway = harness.Must(harness.StartServer(harness.Souk(env, "gateway", "a2a", s.shop, "--did", s.payee.did, "--price", price, "--port", port), port, a2a.AgentCardPath))
	})
	defer gateway.Kill()
	command("pay --a2a hello", gateway.URL)

	command("prepaid freeze")
	harness.Must(s.database.Pool.Exec(ctx, `UPDATE prepaid_book SET frozen = false`))
}

// payTreasuryUnseen lands a transfer without the service, and returns its hash.
func (s *survey) payTreasuryUnseen() string {
	offer := x402.PaymentRequired{Accepts: []x402.Requirements{{Asset: s.network.USDC(), PayTo: s.treasury.Address(), Amount: "1"}}}
	var envelope xdr.TransactionEnvelope
	harness.Check(xdr.SafeUnmarshalBase64(harness.Pay(s.network, offer, s.busy.owner.Address(), s.busy.owner).Payload.Payload.Transaction, &envelope))
	defer s.network.CloseLedger()
	return harness.Must(s.network.Land(envelope))
}

// jobs has the service's worker run each, and reads how long River says that the last one took.
func (s *survey) jobs(ctx context.Context) {
	harness.Must(s.database.Pool.Exec(ctx, `
		INSERT INTO river_job (kind, args, max_attempts) VALUES ('prepaid_release_holds', '{}', 1), ('prepaid_prune', '{}', 1)`))
	for _, kind := range []string{"prepaid_deposit", "prepaid_release_holds", "prepaid_prune"} {
		var state string
		var took *time.Duration
		for ; took == nil; time.Sleep(50 * time.Millisecond) {
			harness.Check(s.database.Pool.QueryRow(ctx, `
				SELECT state, finalized_at - attempted_at FROM river_job WHERE kind = $1 ORDER BY id DESC LIMIT 1`, kind).Scan(&state, &took))
		}
		if state != "completed" {
			panic("the job " + kind + " was " + state)
		}
		s.note("job "+kind, *took)
	}
}
