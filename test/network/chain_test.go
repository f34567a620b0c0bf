//go:build slow

package network

import (
	"crypto/sha256"
	_ "embed"
	"math/big"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/amount"
	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/test/harness"
)

const (
	symbol = "TUSD"
	// funds is what each new account holds of the token.
	funds = 100 * sandbox.Unit
	// bid is what the suite's own transactions offer for each operation.
	bid = 10_000
)

// A chain is a network that is reached only through its RPC and Friendbot, with a new token on it.
type chain struct {
	url   string
	rpc   *stellarrpc.Client
	asset txnbuild.CreditAsset
	token string
	// usdcHolder is nil unless an account with testnet's USDC was given.
	usdcHolder *keypair.Full
	// sandbox is nil on any other network.
	sandbox *sandboxtest.Sandbox

	// The issuer opens every account, and a source can have only one transaction queued.
	issuing sync.Mutex
	issuer  *keypair.Full
}

func connect(t *testing.T) *chain {
	c := &chain{url: os.Getenv("TEST_RPC_URL"), issuer: keypair.MustRandom()}
	var err error
	if secret := os.Getenv("TEST_USDC_SECRET"); c.url == "" {
		c.sandbox = sandboxtest.Start(t, sandboxtest.LedgerTime(*ledgerTime))
		c.url, c.usdcHolder = c.sandbox.URL, c.sandbox.NewAccount(funds)
	} else if secret != "" {
		if c.usdcHolder, err = keypair.ParseFull(secret); err != nil {
			t.Fatal("TEST_USDC_SECRET is not a Stellar secret key")
		}
	}
	if c.rpc, err = rpcqueue.NewClient(stellar.Testnet.Passphrase, c.url); err == nil {
		err = c.rpc.Fund(t.Context(), c.issuer.Address())
	}
	if err != nil {
		t.Fatalf("TEST_RPC_URL must serve a network with testnet's passphrase and a Friendbot: %v", err)
	}
	await(t, "Friendbot's account", func() bool { return c.entry(t, accountKey(c.issuer)) != nil })
	c.catchUp(t, c.latest(t))
	c.asset = txnbuild.CreditAsset{Code: symbol, Issuer: c.issuer.Address()}
	c.token = c.deploy(t, harness.Must(c.asset.ToXDR()))
	return c
}

func (c *chain) ledgerTime() time.Duration {
	if c.sandbox != nil {
		return *ledgerTime
	}
	return 5 * time.Second
}

// await polls slowly enough for a public RPC.
func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !condition(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// retry repeats a call while the RPC fails, as a public one does now and then.
func retry[Answer any](t *testing.T, call func() (Answer, error)) (answer Answer) {
	t.Helper()
	await(t, "the RPC", func() bool {
		var err error
		if answer, err = call(); err != nil {
			t.Log(err)
		}
		return err == nil
	})
	return answer
}

func (c *chain) latest(t *testing.T) uint32 {
	return retry(t, func() (protocol.GetHealthResponse, error) { return c.rpc.Health(t.Context()) }).LatestLedger
}

// catchUp waits until every node behind the URL is likely to have the ledger.
func (c *chain) catchUp(t *testing.T, sequence uint32) {
	const readings = 8
	await(t, "every node to catch up", func() bool {
		for range readings {
			if c.latest(t) < sequence {
				return false
			}
		}
		return true
	})
}

func accountKey(key *keypair.Full) xdr.LedgerKey {
	return ledger.AccountKey(xdr.MustAddress(key.Address()))
}

func (c *chain) entry(t *testing.T, key xdr.LedgerKey) *stellarrpc.Entry {
	return retry(t, func() ([]*stellarrpc.Entry, error) {
		entries, _, err := c.rpc.Entries(t.Context(), key)
		return entries, err
	})[0]
}

func (c *chain) simulate(t *testing.T, envelope xdr.TransactionEnvelope) protocol.SimulateTransactionResponse {
	return retry(t, func() (protocol.SimulateTransactionResponse, error) { return c.rpc.Simulate(t.Context(), envelope, "") })
}

func (c *chain) lookUp(t *testing.T, hash string) protocol.GetTransactionResponse {
	return retry(t, func() (protocol.GetTransactionResponse, error) { return c.rpc.Transaction(t.Context(), hash) })
}

func (c *chain) send(t *testing.T, envelope xdr.TransactionEnvelope) protocol.SendTransactionResponse {
	return retry(t, func() (protocol.SendTransactionResponse, error) {
		return c.rpc.Send(t.Context(), ledger.Base64(&envelope))
	})
}

func decode[Value any](t *testing.T, encoded string) (value Value) {
	t.Helper()
	if err := xdr.SafeUnmarshalBase64(encoded, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// draft is the source's next transaction. A contract call gets what its simulation asks for.
func (c *chain) draft(t *testing.T, source *keypair.Full, operations ...xdr.Operation) xdr.Transaction {
	t.Helper()
	tx := xdr.Transaction{
		SourceAccount: xdr.MustMuxedAddress(source.Address()), SeqNum: c.entry(t, accountKey(source)).Data.Account.SeqNum + 1,
		Fee: xdr.Uint32(bid * len(operations)), Operations: operations,
	}
	if invoke := operations[0].Body.InvokeHostFunctionOp; invoke != nil {
		simulation := c.simulate(t, sign(tx))
		if simulation.Error != "" {
			t.Fatal(simulation.Error)
		}
		if invoke.Auth == nil && simulation.Results[0].AuthXDR != nil {
			invoke.Auth = harness.Must(stellar.DecodeAll[xdr.SorobanAuthorizationEntry](*simulation.Results[0].AuthXDR))
		}
		tx.Ext = xdr.TransactionExt{V: 1, SorobanData: new(decode[xdr.SorobanTransactionData](t, simulation.TransactionDataXDR))}
		tx.Fee += xdr.Uint32(simulation.MinResourceFee)
	}
	return tx
}

func sign(tx xdr.Transaction, keys ...*keypair.Full) xdr.TransactionEnvelope {
	return sandbox.Sign(stellar.Testnet.Passphrase, tx, keys...)
}

// include sends a transaction, and waits until it is in a ledger.
func (c *chain) include(t *testing.T, envelope xdr.TransactionEnvelope) protocol.GetTransactionResponse {
	t.Helper()
	sent := c.send(t, envelope)
	if sent.Status != stellarrpc.SendPending && sent.Status != stellarrpc.SendDuplicate {
		t.Fatalf("the network answered %s %s", sent.Status, sent.ErrorResultXDR)
	}
	return c.awaitTransaction(t, sent.Hash)
}

func (c *chain) awaitTransaction(t *testing.T, hash string) (found protocol.GetTransactionResponse) {
	t.Helper()
	await(t, "transaction "+hash, func() bool {
		found = c.lookUp(t, hash)
		return found.Status != protocol.TransactionStatusNotFound
	})
	c.catchUp(t, found.Ledger)
	return found
}

// issue has the issuer's next transaction succeed.
func (c *chain) issue(t *testing.T, cosigners []*keypair.Full, operations ...xdr.Operation) protocol.GetTransactionResponse {
	t.Helper()
	c.issuing.Lock()
	defer c.issuing.Unlock()
	found := c.include(t, sign(c.draft(t, c.issuer, operations...), append(slices.Clone(cosigners), c.issuer)...))
	if found.Status != protocol.TransactionStatusSuccess {
		t.Fatalf("the issuer's transaction failed: %s", found.ResultXDR)
	}
	return found
}

// deploy returns an asset's contract, which it creates if need be.
func (c *chain) deploy(t *testing.T, asset xdr.Asset) string {
	contract := stellar.ContractAddress(harness.Must(asset.ContractID(stellar.Testnet.Passphrase)))
	if c.entry(t, ledger.InstanceKey(contract.ScAddress())) == nil {
		c.issue(t, nil, soroban.Deployment(asset))
	}
	return contract.String()
}

func operation(op txnbuild.Operation) xdr.Operation { return harness.Must(op.BuildXDR()) }

func create(key *keypair.Full, xlm string) xdr.Operation {
	return operation(&txnbuild.CreateAccount{Destination: key.Address(), Amount: xlm})
}

func trust(key *keypair.Full, asset txnbuild.CreditAsset) xdr.Operation {
	return operation(&txnbuild.ChangeTrust{SourceAccount: key.Address(), Line: asset.MustToChangeTrustAsset()})
}

// open makes accounts with some XLM and funds of the token.
func (c *chain) open(t *testing.T, count int) (keys []*keypair.Full) {
	t.Helper()
	// A transaction has room for so many signatures besides the issuer's.
	const signatures = 19
	if count > signatures {
		return append(c.open(t, signatures), c.open(t, count-signatures)...)
	}
	var operations []xdr.Operation
	for range count {
		key := keypair.MustRandom()
		keys = append(keys, key)
		operations = append(operations, create(key, "50"), trust(key, c.asset),
			operation(&txnbuild.Payment{Destination: key.Address(), Asset: c.asset, Amount: amount.StringFromInt64(funds)}))
	}
	c.issue(t, keys, operations...)
	return keys
}

//go:embed testdata/wallet.wasm
var walletCode []byte

// newWallet deploys a smart account that the owner signs for. On the sandbox it is a Go function.
func (c *chain) newWallet(t *testing.T, owner *keypair.Full) string {
	if c.sandbox != nil {
		return c.sandbox.NewSmartAccount(owner.Address())
	}
	// The host needs a section that names the contract's protocol, here 23.
	const name, protocolSection = "\x11contractenvmetav0", "\x00\x00\x00\x00\x00\x00\x00\x17\x00\x00\x00\x00"
	code := slices.Concat(walletCode, []byte{0, byte(len(name + protocolSection))}, []byte(name+protocolSection))
	c.issue(t, nil, soroban.HostOperation(xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeUploadContractWasm, Wasm: &code}))

	key := *xdr.MustAddress(owner.Address()).Ed25519
	created := c.issue(t, nil, soroban.HostOperation(xdr.HostFunction{
		Type: xdr.HostFunctionTypeHostFunctionTypeCreateContractV2,
		CreateContractV2: &xdr.CreateContractArgsV2{
			ContractIdPreimage: xdr.ContractIdPreimage{FromAddress: &xdr.ContractIdPreimageFromAddress{Address: scval.MustAddress(c.issuer.Address()), Salt: key}},
			Executable:         xdr.ContractExecutable{WasmHash: new(xdr.Hash(sha256.Sum256(code)))},
			ConstructorArgs:    []xdr.ScVal{scval.Bytes(key[:])},
		},
	}))
	return harness.Must(decode[xdr.TransactionMeta](t, created.ResultMetaXDR).V4.SorobanMeta.ReturnValue.Address.String())
}

// newFundedWallet is newWallet with funds of the token.
func (c *chain) newFundedWallet(t *testing.T, owner *keypair.Full) string {
	wallet := c.newWallet(t, owner)
	transfer := stellar.Transfer{
		Asset: stellar.MustAddress(c.token), From: stellar.MustAddress(c.issuer.Address()), To: stellar.MustAddress(wallet), Amount: big.NewInt(funds),
	}
	c.issue(t, nil, stellar.CallEnvelope(transfer.Call()).Operations()[0])
	return wallet
}

// amountOf calls a function of a token that takes addresses and returns an amount.
func (c *chain) amountOf(t *testing.T, token string, function xdr.ScSymbol, addresses ...string) int64 {
	t.Helper()
	call := xdr.InvokeContractArgs{ContractAddress: scval.MustAddress(token), FunctionName: function}
	for _, address := range addresses {
		call.Args = append(call.Args, scval.Address(scval.MustAddress(address)))
	}
	c.catchUp(t, c.latest(t))
	simulation := c.simulate(t, stellar.CallEnvelope(call))
	if simulation.Error != "" {
		t.Fatal(simulation.Error)
	}
	got, _ := stellar.AmountIn(decode[xdr.ScVal](t, *simulation.Results[0].ReturnValueXDR))
	return got.Int64()
}

// expectBalance fails the test unless a holder has exactly so much of a token.
func (c *chain) expectBalance(t *testing.T, token, holder string, want int64) {
	t.Helper()
	if got := c.amountOf(t, token, "balance", holder); got != want {
		t.Errorf("%s holds %d, want %d", holder, got, want)
	}
}

// awaitTransfers waits until a payee has been sent so much of the token after a ledger, and returns the transactions.
func (c *chain) awaitTransfers(t *testing.T, since uint32, payee *keypair.Full, want int64) (hashes []string) {
	t.Helper()
	end := protocol.MaxCursor
	end.Ledger = since
	query := stellarrpc.EventQuery{Cursor: end.String(), Limit: 1000, Filters: []stellarrpc.EventFilter{{ContractIDs: []string{c.token}}}}
	var got int64
	await(t, "transfers to the payee", func() bool {
		page := retry(t, func() (protocol.GetEventsResponse, error) { return c.rpc.Events(t.Context(), query) })
		for _, event := range page.Events {
			if made, ok := landing.TransferIn(landing.DecodeEvent(event)); ok && made.To.String() == payee.Address() {
				got, hashes = got+made.Amount.Int64(), append(hashes, event.TransactionHash)
			}
			query.Cursor = event.ID
		}
		return got >= want
	})
	return hashes
}
