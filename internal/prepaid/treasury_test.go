package prepaid

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const withdrawalsPath = prepaidapi.Path + "/withdrawals"

func (w *world) payment(p sandboxtest.Payment) x402.Request {
	p.Expiry = w.Latest().Sequence + 1000
	terms := x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: w.USDC(), PayTo: p.To,
		Amount: fmt.Sprint(p.Amount), MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}
	return x402.Request{Version: 2, Requirements: terms, Payload: x402.Payload{Version: 2, Accepted: terms, Payload: x402.TransactionPayload(w.Pay(p))}}
}

// land puts a transfer on chain without the service's knowledge, and returns its hash.
func (w *world) land(envelope xdr.TransactionEnvelope) string {
	hash := must(w.Land(envelope))
	w.CloseLedger()
	return hash
}

func (w *world) onChain(address string) int64 { return w.Balance(w.USDC(), address) }

func (w *world) awaitWithdrawal(u *user, status string) answer {
	w.t.Helper()
	var latest answer
	waitfor.True(w.t, "a withdrawal with "+status, func() bool {
		latest = w.get(withdrawalsPath+"?limit=1", u.Bearer)
		return bytes.Contains(latest.body, []byte(status))
	})
	return latest
}

func (w *world) pendingPayment() (payment buyer.Payment) {
	var stored []byte
	w.check(w.db.QueryRow(w.t.Context(), `SELECT payment FROM prepaid_withdrawals WHERE status = 'pending'`).Scan(&stored))
	w.check(json.Unmarshal(stored, &payment))
	return payment
}

func (w *world) passExpiry(payment buyer.Payment) {
	w.CloseLedgers(int(must(payment.Authorization()).Expiration-w.Latest().Sequence) + 1)
}

func (w *world) wantReconciled(owed int64) {
	w.t.Helper()
	if report := must(w.auditor.Reconcile(w.t.Context())); report.Owed != owed || report.Held != owed || len(report.Unbooked) > 0 || report.Pending != 0 {
		w.t.Errorf("got %+v, want %d owed and held", report, owed)
	}
}

func TestDepositIsCreditedOnceAndOnlyFromTheRecord(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	u, vault := w.newUser(0), w.config.Treasury.Address()

	direct := w.payment(sandboxtest.Payment{Payer: u.key, To: vault, Amount: 2 * dollar})
	together(4, func() answer { return w.post("/settle", "", direct) })
	muxed := stellar.MuxedAddress(stellar.MustAddress(vault).Key(), 7).String()
	w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: u.key, To: muxed, Amount: dollar})).want(200, `"success":true`)
	w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: u.key, To: w.NewAccount(0).Address(), Amount: dollar})).want(200, `"success":true`)
	w.wantBalance(u, 0)

	w.startWorker()
	deposit := must(u.Deposit(t.Context(), "0.5"))
	waitfor.True(t, "three credits", func() bool { return w.count(`SELECT count(*) FROM prepaid_transfers`) == 3 })
	var settlement uuid.UUID
	w.check(w.db.QueryRow(t.Context(), `SELECT id::uuid FROM prepaid_transfers WHERE transaction = $1`, deposit.Transaction).Scan(&settlement))
	w.check(treasury.Credit(t.Context(), w.db, settlement))
	if treasury.Credit(t.Context(), w.db, uuid.New()) == nil {
		t.Error("a settlement that does not exist was credited")
	}
	w.wantBalance(u, 350*cent)
	w.wantReconciled(350 * cent)
}

func TestDepositRefusals(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	u, vault := w.newUser(0), w.config.Treasury.Address()
	pay := func(amount string, p sandboxtest.Payment) answer {
		return w.post(prepaidapi.Path+"/deposits?amount="+amount, "", nil, x402.HeaderPaymentSignature, must(x402.EncodeHeader(w.payment(p).Payload)))
	}
	w.post(prepaidapi.Path+"/deposits", "", nil).want(400)
	w.post(prepaidapi.Path+"/deposits?amount=1", "", nil).want(402, seller.CodePaymentRequired)
	w.post(prepaidapi.Path+"/deposits?amount=1", "", nil, x402.HeaderPaymentSignature, "!").want(400)
	pay("5", sandboxtest.Payment{Payer: u.key, To: vault, Amount: dollar}).want(402, "mismatch")
	pay("101", sandboxtest.Payment{Payer: u.key, To: vault, Amount: 101 * dollar}).want(402, "insufficient_funds")
	wallet := w.NewSmartAccount(u.address)
	w.Mint(w.USDC(), wallet, dollar)
	pay("1", sandboxtest.Payment{Payer: u.key, From: wallet, To: vault, Amount: dollar}).want(402, treasury.CodeContractPayer)
	for _, path := range []string{"/verify", "/settle"} {
		w.post(path, "", w.payment(sandboxtest.Payment{Payer: u.key, From: wallet, To: vault, Amount: dollar})).want(200, treasury.CodeContractPayer)
	}
	w.post("/verify", "", w.payment(sandboxtest.Payment{Payer: u.key, From: wallet, To: u.address, Amount: dollar})).want(200, `"isValid":true`)
	w.wantReconciled(0)
}

func TestWithdrawalIsDebitedWithItsAuthorizationAndPaidOnce(t *testing.T) {
	w := newWorld(t, liveChain)
	u := w.newUser(10 * dollar)
	var leaked atomic.Bool
	w.SetFaults(func(r sandbox.Request) sandbox.Fault {
		var params struct {
			Transaction string `json:"transaction"`
		}
		if r.Method == "simulateTransaction" && json.Unmarshal(r.Params, &params) == nil {
			if _, err := (&buyer.Payment{Payload: x402.Payload{Payload: x402.TransactionPayload(params.Transaction)}}).Authorization(); err == nil {
				leaked.Store(true)
			}
		}
		return sandbox.NoFault
	})
	withdraw := func(amount, key string) answer {
		return w.post(withdrawalsPath, u.Bearer, object{"amount": amount}, keyHeader, key)
	}
	withdraw("0", "a").want(400)
	withdraw("10.01", "a").want(402, "10 USDC is available")
	w.SetLimit(w.USDC(), u.address, 101*dollar)
	withdraw("4", "a").want(409, treasury.CodeUnpayable)
	w.SetLimit(w.USDC(), u.address, 1000*dollar)

	accepted := withdraw("4", "a").want(202, `"status":"pending"`)
	withdraw("4", "a").want(202, string(accepted.body))
	withdraw("4", "b").want(409, treasury.CodeWithdrawalPending)
	if w.wantBalance(u, 6*dollar); leaked.Load() {
		t.Error("the RPC saw an authorization before the sender ran")
	}

	w.startFacilitator()
	w.startSender()
	w.startSender()
	w.awaitWithdrawal(u, prepaidapi.Paid).want(200, `"transaction":"`)
	must(u.Withdraw(t.Context(), "4"))
	if got := w.onChain(u.address); got != 108*dollar || !leaked.Load() {
		t.Errorf("the account holds %d; the RPC saw an authorization: %v", got, leaked.Load())
	}
	w.wantReconciled(2 * dollar)
}

func TestDepositsAndWithdrawalsHaveTheirOwnFeeBudgets(t *testing.T) {
	const share = 10_000_000
	w := newWorld(t, liveChain, func(w *world) { w.config.HourlyFees = share })
	w.startFacilitator()
	w.startWorker()
	w.startSender()
	u := w.newUser(0)
	spend := func(subject string, stroops int64) {
		must(w.db.Exec(t.Context(), `INSERT INTO fee_spending (network, minute, subject, costly, stroops)
			VALUES ($1, now() - interval '10 minutes', $2, false, $3)`, stellar.Testnet.ID, subject, stroops))
	}
	const exhausted = "caller_budget_exhausted"

	spend("public", 5*share)
	w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: u.key, To: w.NewAccount(0).Address(), Amount: dollar})).want(200, exhausted)
	must(u.Deposit(t.Context(), "2"))
	spend("prepaid:deposit", share)
	payment := w.payment(sandboxtest.Payment{Payer: u.key, To: w.config.Treasury.Address(), Amount: dollar})
	w.post(prepaidapi.Path+"/deposits?amount=1", "", nil, x402.HeaderPaymentSignature, must(x402.EncodeHeader(payment.Payload))).want(402, exhausted)
	must(u.Withdraw(t.Context(), "1"))

	w.exec(`INSERT INTO prepaid_withdrawals (id, account, amount, payment, status)
		SELECT gen_random_uuid(), account, 1, '', 'refunded' FROM prepaid_withdrawals, generate_series(1, 9)`)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "1"}).want(429, account.CodeLimitReached)
	w.exec(`UPDATE prepaid_withdrawals SET created_at = now() - interval '61 minutes' WHERE status = 'paid'`)
	must(u.Withdraw(t.Context(), "1"))
	w.wantReconciled(0)
}

func TestWithdrawalIsRefundedOnlyOnProofOfExpiry(t *testing.T) {
	w := newWorld(t)
	u := w.newUser(10 * dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "4"}).want(202)
	w.SetLimit(w.USDC(), u.address, 100*dollar)
	w.background(w.config.Facilitator.Run)
	w.startSender()

	// The facilitator refuses it, and the RPC stops at a ledger in which it was still good.
	w.awaitWithdrawal(u, `"refusal":`).want(200, `"status":"pending"`)
	payment := w.pendingPayment()
	w.Stall()
	w.passExpiry(payment)
	w.exec(`UPDATE prepaid_withdrawals SET refusal = ''`)
	w.awaitWithdrawal(u, `"refusal":`).want(200, `"status":"pending"`)
	w.wantBalance(u, 6*dollar)

	w.SetLag(0)
	w.awaitWithdrawal(u, prepaidapi.Refunded)
	w.wantBalance(u, 10*dollar)
	w.wantReconciled(10 * dollar)
}

func TestWithdrawalLandedByAStrangerIsNotRefunded(t *testing.T) {
	w := newWorld(t)
	u := w.newUser(10 * dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "4"}).want(202)
	payment := w.pendingPayment()
	var envelope xdr.TransactionEnvelope
	w.check(xdr.SafeUnmarshalBase64(payment.Payload.Transaction(), &envelope))
	hash := w.land(envelope)
	if report := must(w.auditor.Reconcile(t.Context())); w.auditor.Discrepancy(report) != nil || report.Pending != 4*dollar {
		t.Errorf("while it is pending: %+v", report)
	}

	// The service comes back long after, when the chain has forgotten the nonce.
	w.CloseLedgers(800)
	w.startSender()
	w.awaitWithdrawal(u, prepaidapi.Paid).want(200, hash)
	w.wantReconciled(6 * dollar)
}

// A transfer to the issuer is a burn, which proves no payment. Landed by a stranger, it would be refunded too.
func TestIssuerCannotWithdraw(t *testing.T) {
	key := keypair.MustRandom()
	token := stellar.ContractAddress(must(xdr.MustNewCreditAsset("USD", key.Address()).ContractID(stellar.Testnet.Passphrase))).String()
	w := newWorld(t, func(w *world) { w.config.Asset.Contract = token })
	w.NewAsset("USD", key.Address())
	w.Mint(token, w.config.Treasury.Address(), 2*dollar)
	issuer, holder := &user{Wallet: must(prepaidclient.SignIn(t.Context(), w.url, w.buyer(key))), address: key.Address()}, w.newUser(0)
	w.Mint(token, holder.address, 0)
	w.credit(issuer, dollar)
	w.credit(holder, dollar)

	for _, events := range []bool{true, false} {
		w.SetEvents(events)
		w.post(withdrawalsPath, issuer.Bearer, object{"amount": "0.5"}).want(409, treasury.CodeUnpayable)
	}
	w.wantBalance(issuer, dollar)
	w.post(withdrawalsPath, holder.Bearer, object{"amount": "0.5"}).want(202)
}

func TestDepositBookedByTheOperatorIsNotCreditedAgain(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	u := w.newUser(0)
	hash := w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: u.key, To: w.config.Treasury.Address(), Amount: dollar})).text("transaction")
	must(w.auditor.BookTransfers(t.Context(), false, hash))
	w.startWorker()
	waitfor.True(t, "the follower", func() bool { return w.count(`SELECT count(*) FROM prepaid_transfers WHERE booked_by = 'service'`) == 1 })
	w.wantBalance(u, dollar)
	w.wantReconciled(dollar)
}

func TestDepositIsNotCreditedToAnotherBook(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	u := w.newUser(0)
	w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: u.key, To: w.config.Treasury.Address(), Amount: dollar})).want(200, `"success":true`)
	var settlement uuid.UUID
	w.check(w.db.QueryRow(t.Context(), `SELECT id FROM payments`).Scan(&settlement))

	// No worker has run, so the ledger is empty and may still move to real money.
	live := w.accounts.Book
	live.Network, live.Asset = stellar.Pubnet, stellar.Pubnet.DefaultAsset()
	w.check(treasury.OpenBook(t.Context(), w.db, live))
	if err := treasury.Credit(t.Context(), w.db, settlement); err == nil {
		t.Error("a testnet deposit was credited on pubnet")
	}
	w.wantBalance(u, 0)
}

func TestOneAccountCannotSpendEveryonesDepositFees(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	busy, calm := w.newUser(0), w.newUser(0)
	deposit := func(from, signer *user) answer {
		payment := w.payment(sandboxtest.Payment{Payer: signer.key, From: from.address, To: w.config.Treasury.Address(), Amount: cent})
		return w.post(prepaidapi.Path+"/deposits?amount=0.01", "", nil, x402.HeaderPaymentSignature, must(x402.EncodeHeader(payment.Payload)))
	}
	if answers := together(12, func() answer { return deposit(busy, busy) }); tally(answers, 200, "") != 10 || tally(answers, 429, account.CodeLimitReached) != 2 {
		t.Errorf("%d of 12 deposits were taken", tally(answers, 200, ""))
	}
	for range 10 {
		deposit(calm, busy).want(402)
	}
	deposit(calm, calm).want(200)
}

func TestDepositThatWasNeverSentDoesNotCount(t *testing.T) {
	const share = 10_000_000
	w := newWorld(t, liveChain, func(w *world) { w.config.HourlyFees = share })
	w.startFacilitator()
	payment := w.payment(sandboxtest.Payment{Payer: w.newUser(0).key, To: w.config.Treasury.Address(), Amount: cent})
	deposit := func() answer {
		return w.post(prepaidapi.Path+"/deposits?amount=0.01", "", nil, x402.HeaderPaymentSignature, must(x402.EncodeHeader(payment.Payload)))
	}
	must(w.db.Exec(t.Context(), `INSERT INTO fee_spending (network, minute, subject, costly, stroops)
		VALUES ($1, now() - interval '10 minutes', 'prepaid:deposit', false, $2)`, stellar.Testnet.ID, share))
	for range 10 {
		deposit().want(402, "caller_budget_exhausted")
	}
	w.exec(`DELETE FROM fee_spending`)
	deposit().want(200)
}

func TestOneAccountCannotSpendEveryonesWithdrawalFees(t *testing.T) {
	const share = 10_000_000
	w := newWorld(t, liveChain, func(w *world) { w.config.HourlyFees = share })
	w.startFacilitator()
	w.startSender()
	busy, calm := w.newUser(2*dollar), w.newUser(dollar)
	must(busy.Withdraw(t.Context(), "1"))
	w.exec(fmt.Sprint(`UPDATE fee_spending SET stroops = `, share*4/5, ` WHERE subject LIKE 'prepaid:withdrawal%'`))

	w.post(withdrawalsPath, busy.Bearer, object{"amount": "1"}).want(202)
	w.awaitWithdrawal(busy, x402.CodeCallerBudgetExhausted)
	must(calm.Withdraw(t.Context(), "1"))
}

// The treasury is every withdrawal's payer, so it must not be blamed for what a recipient does.
func TestWithdrawalsThatFailOnChainDoNotStopOthers(t *testing.T) {
	w := newWorld(t, liveChain)
	w.SetEvents(false) // Without diagnostics, the node does not say whose fault a failure was.
	w.startFacilitator()
	w.startSender()
	for failures := int64(1); failures <= 4; failures++ {
		saboteur := w.newUser(dollar)
		w.SetFaults(func(r sandbox.Request) sandbox.Fault {
			if r.Method == "sendTransaction" {
				w.SetLimit(w.USDC(), saboteur.address, 100*dollar)
			}
			return sandbox.NoFault
		})
		w.post(withdrawalsPath, saboteur.Bearer, object{"amount": "1"}).want(202)
		waitfor.True(t, "a failure on chain", func() bool { return w.count(`SELECT count(failure_code) FROM payments`) == failures })
	}
	must(w.newUser(dollar).Withdraw(t.Context(), "1"))
}

func TestPendingWithdrawalWithNoJobIsPaid(t *testing.T) {
	w := newWorld(t, liveChain)
	u := w.newUser(dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "1"}).want(202)
	w.exec(`DELETE FROM river_job`) // The first release made none.
	w.startFacilitator()
	w.startSender()
	w.awaitWithdrawal(u, prepaidapi.Paid)
	w.wantReconciled(0)
}

func TestIdlePrepaidMakesNoRPCCall(t *testing.T) {
	w := newWorld(t)
	w.newUser(dollar)
	w.SetFaults(func(r sandbox.Request) sandbox.Fault {
		t.Errorf("the RPC was asked for %s", r.Method)
		return sandbox.NoFault
	})
	w.startWorker()
	w.startSender()
	// The treasury's witness reports once a second, and no loop of prepaid's is slower.
	waitfor.True(t, "a few turns", func() bool { return w.count(`SELECT coalesce(max(reports), 0) FROM witnesses`) > 4 })
}
