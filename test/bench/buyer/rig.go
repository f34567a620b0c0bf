package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	price  = 100_000
	goods  = `{"celsius":4}`
	info   = `{"input":{"type":"http","method":"GET","queryParams":{"city":"Oslo"}}}`
	schema = `{"type":"object","properties":{"input":{"type":"object","properties":{"queryParams":` +
		`{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}}}}}`
)

// A rig is a sandbox, a seller on it, and the service that lists the seller.
type rig struct {
	network *sandbox.Network
	rpc     *sandbox.Server
	seller  *httptest.Server
	db      *harness.Database
	service *harness.Server

	env                    harness.Env // a buyer's
	payTo, demand, listing string

	mu      sync.Mutex
	current sample
}

// A sample is one paid call, as the seller and the RPC saw it.
type sample struct {
	asked            time.Time // when the seller answered 402
	signing, elapsed time.Duration
	// The RPC calls before and after the payment reached the seller.
	callsBefore []time.Time
	callsAfter  int
}

// roundTrips counts as one those calls that began before the first of them could have been answered.
func (s sample) roundTrips(latency time.Duration) (trips int) {
	var began time.Time
	for _, at := range s.callsBefore {
		if at.Sub(began) >= latency {
			trips, began = trips+1, at
		}
	}
	return trips
}

func newRig(ctx context.Context) *rig {
	r := &rig{network: sandbox.New(sandbox.Config{}), db: harness.NewDatabase(ctx, embedded.Durable), payTo: keypair.MustRandom().Address()}
	r.network.Mint(r.network.USDC(), r.payTo, 0)
	r.network.SetFaults(r.countCall)
	// The stock buyer takes only an https RPC, so every buyer gets one.
	certificate := filepath.Join(r.db.Dir, "rpc.pem")
	r.rpc = harness.Must(r.network.Listen(ctx, "127.0.0.1:0", certificate))

	r.seller = httptest.NewServer(http.HandlerFunc(r.sell))
	content := bazaar.Content{Resource: r.seller.URL + "/weather", Kind: bazaar.HTTP, Method: http.MethodGet, Accepts: []x402.Requirements{{
		Scheme: "exact", Network: stellar.Testnet.ID, Asset: r.network.USDC(), Amount: fmt.Sprint(price), PayTo: r.payTo,
		MaxTimeoutSeconds: 60, Extra: jsontext.Value(`{"areFeesSponsored":true}`),
	}}}
	content.Bazaar.Info, content.Bazaar.Schema = jsontext.Value(info), jsontext.Value(schema)
	r.demand = harness.Must(x402.EncodeHeader(map[string]any{
		"x402Version": x402.Version, "resource": map[string]string{"url": content.Resource}, "accepts": content.Accepts,
		"extensions": jsontext.Value(`{"bazaar":{"info":` + info + `,"schema":` + schema + `}}`),
	}))
	r.listing = harness.Must(bazaartest.Seed(ctx, r.db.Pool, []bazaar.Content{content}))[0].String()
	r.service = harness.Must(harness.Serve(harness.Env{
		"DATABASE_URL": r.db.URL(), "DATA_DIR": r.db.Dir, "ROLES": "discovery", "RATE_LIMIT_PER_MINUTE": "1000000",
	}))
	r.env = harness.Env{"SOUK_URL": r.service.URL, "TESTNET_RPC_URL": r.rpc.URL, "SSL_CERT_FILE": certificate, "NODE_EXTRA_CA_CERTS": certificate}
	return r
}

func (r *rig) close() {
	r.service.Stop()
	r.seller.Close()
	r.rpc.Close()
	r.db.Close()
}

func (r *rig) url() string { return r.seller.URL + "/weather?city=Oslo" }

func (r *rig) note(change func(*sample)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.current)
}

func (r *rig) countCall(sandbox.Request) sandbox.Fault {
	r.note(func(s *sample) {
		if s.signing == 0 {
			s.callsBefore = append(s.callsBefore, time.Now())
		} else {
			s.callsAfter++
		}
	})
	return sandbox.NoFault
}

// sell stands for a facilitator too: it puts each payment on the chain at once, in a ledger of its own.
func (r *rig) sell(w http.ResponseWriter, request *http.Request) {
	header := request.Header.Get(x402.HeaderPaymentSignature)
	if header == "" {
		r.note(func(s *sample) { s.asked = time.Now() })
		w.Header().Set(x402.HeaderPaymentRequired, r.demand)
		w.WriteHeader(http.StatusPaymentRequired)
		return
	}
	r.note(func(s *sample) { s.signing = time.Since(s.asked) })
	var payload x402.Payload
	var envelope xdr.TransactionEnvelope
	harness.Check(x402.DecodeHeader(header, &payload))
	harness.Check(xdr.SafeUnmarshalBase64(payload.Transaction(), &envelope))
	receipt := x402.SettleResponse{Success: true, Network: stellar.Testnet.ID, Transaction: harness.Must(r.network.Land(envelope))}
	r.network.CloseLedger()
	w.Header().Set(x402.HeaderPaymentResponse, harness.Must(x402.EncodeHeader(receipt)))
	_, _ = io.WriteString(w, goods)
}

// buy makes one call, and panics unless the buyer got the goods and the seller one payment.
func (r *rig) buy(b contender) (result sample) {
	r.note(func(s *sample) { *s = sample{} })
	before := r.network.Balance(r.network.USDC(), r.payTo)
	var output string
	elapsed := harness.Timed(func() { output = b.buy() })
	if received := r.network.Balance(r.network.USDC(), r.payTo) - before; received != price || !strings.Contains(output, goods) {
		panic(fmt.Sprintf("the seller received %d, and the buyer %s", received, output))
	}
	r.note(func(s *sample) { result = *s })
	result.elapsed = elapsed
	return result
}

func (r *rig) newPayer() *keypair.Full {
	key := keypair.MustRandom()
	r.network.Mint(r.network.USDC(), key.Address(), 1000*sandbox.Unit)
	return key
}

// newWallet returns the settings for a funded wallet that has made so many payments today.
func (r *rig) newWallet(payments int) harness.Env {
	dir, key := harness.Must(os.MkdirTemp(r.db.Dir, "buyer-")), r.newPayer()
	w := wallet.At(dir)
	harness.Check(w.Create(key))
	harness.Must(w.SetLimits(func(l *wallet.Limits) error {
		l.PerDay = "1000"
		return nil
	}))

	// The record is written here, since the wallet would sync each payment. Each has two lines, as the wallet's own do.
	now := time.Now().UTC()
	var record []byte
	for nonce := range int64(payments) {
		p := wallet.Payment{
			Time: now, Status: wallet.Pending, Method: http.MethodGet, Resource: r.seller.URL + "/weather",
			Price: "0.01 USDC", Amount: fmt.Sprint(price), Asset: stellar.MustAddress(r.network.USDC()), Network: stellar.Testnet,
			Payer: stellar.MustAddress(key.Address()), PayTo: stellar.MustAddress(r.payTo), Nonce: nonce, SignedLedger: 1, ExpirationLedger: 11,
		}
		record = fmt.Appendf(record, "\n%s", harness.Must(json.Marshal(p)))
		p.Status, p.Transaction, p.Ledger = wallet.Paid, fmt.Sprintf("%064x", nonce), 2
		record = fmt.Appendf(record, "\n%s", harness.Must(json.Marshal(p)))
	}
	harness.Check(os.WriteFile(filepath.Join(dir, "wallet", "payments", now.Format(time.DateOnly)+".jsonl"), record, 0o600))
	if spent := harness.Must(w.Allowance(stellar.Testnet, stellar.Testnet.DefaultAsset())).Spent; spent.Int64() != int64(payments)*price {
		panic(fmt.Sprintf("the wallet counts %d for %d payments", spent, payments))
	}
	return r.env.With(harness.Env{"DATA_DIR": dir})
}
