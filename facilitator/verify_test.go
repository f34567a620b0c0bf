package facilitator

import (
	"math/big"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var void = xdr.ScVal{Type: xdr.ScValTypeScvVoid}

func forged(t *testing.T, request *x402.Request) *x402.Request {
	envelope, other := envelopeOf(t, request), *request
	credentials := stellar.AddressCredentials(envelope.V1.Tx.Operations[0].Body.InvokeHostFunctionOp.Auth[0])
	signature, _ := stellar.Field((**credentials.Signature.Vec)[0], "signature")
	(*signature.Bytes)[0] ^= 1
	other.Payload.Payload = x402.TransactionPayload(ledger.Base64(&envelope))
	return &other
}

func TestVerifyCostsOneCallAndNoQuery(t *testing.T) {
	w := newWorld(t)
	var closed *pgxpool.Pool
	r := w.launch(with(func(c *NetworkConfig) {
		closed = pgtest.Open(t, w.database)
		c.Pool = closed
	}))
	closed.Close()

	r.verifies(w.payment(), "")
	r.verifies(forged(t, w.payment()), x402.CodeInvalidSignature)
	if calls := w.Stats().Calls["simulateTransaction"]; calls != 1 {
		t.Errorf("%d simulations for one valid payment and one forgery", calls)
	}
}

func TestVerifyJudgesExpiryByTheSimulationsLedger(t *testing.T) {
	w, r := begin(t)
	r.stop() // Its follower falls behind.
	r.world = w
	requests := map[string]*x402.Request{
		x402.CodeExpired: w.expiringIn(2), x402.CodeExpirationTooSoon: w.expiringIn(3), "": w.expiringIn(4),
		x402.CodeExpirationTooFar: w.expiringIn(1_000_000),
	}
	w.CloseLedgers(3)
	for code, request := range requests {
		r.verifies(request, code)
	}
}

func TestFeeCeilingIsNamedWithTheFee(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.Sponsor.Fees.Ceiling = 60_000 }))
	r.verifies(w.payment(), "")
	response := r.verifies(w.request(sandboxtest.Payment{To: w.NewSmartAccount(w.seller)}), x402.CodeFeeExceedsMaximum)
	if !strings.Contains(response.InvalidMessage, "60000") || !strings.Contains(string(r.Supported().Kinds[0].Extra), "60000") {
		t.Errorf("the ceiling is missing from %q or from /supported", response.InvalidMessage)
	}
}

func TestHostileTokensAreRefused(t *testing.T) {
	w := newWorld(t)
	emit := func(c *soroban.Call, amount xdr.ScVal) {
		c.Emit(amount, stellar.SymbolVal("transfer"), c.Args[0], c.Args[1])
	}
	tokens := map[string]string{
		x402.CodeUnauthorizedInvocation: w.Deploy(func(c *soroban.Call) xdr.ScVal {
			emit(c, c.Args[2])
			return void
		}),
		x402.CodeNoTransferEvents: w.Deploy(func(c *soroban.Call) xdr.ScVal {
			c.RequireAuth(*c.Args[0].Address)
			return void
		}),
		x402.CodeEventWrongAmount: w.Deploy(func(c *soroban.Call) xdr.ScVal {
			c.RequireAuth(*c.Args[0].Address)
			emit(c, stellar.AmountVal(big.NewInt(1)))
			return void
		}),
		// Its error 13 has nothing to do with trustlines.
		x402.CodeTokenRejected: w.Deploy(func(c *soroban.Call) xdr.ScVal {
			c.Fail(13)
			return void
		}),
		x402.CodeInsufficientFunds: w.NewToken(soroban.Metadata{Name: "USDC", Symbol: "USDC", Decimals: 7}),
	}
	var options []option
	for _, token := range tokens {
		options = append(options, w.accepting(token))
	}
	r := w.start(options...)
	for code, token := range tokens {
		r.verifies(w.request(sandboxtest.Payment{Token: token}), code)
	}
	lookAlike := w.NewAsset("USDC", w.seller)
	w.Mint(lookAlike, w.buyer.Address(), price)
	r.verifies(w.request(sandboxtest.Payment{Token: lookAlike}), x402.CodeAssetNotAccepted)
}

func TestVerifyOutlastsAFullSimulationQueue(t *testing.T) {
	w, r := begin(t)
	w.FailNext("simulateTransaction", sandbox.Overloaded, sandbox.Overloaded)
	r.verifies(w.payment(), "")
}
