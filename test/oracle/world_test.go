package oracle

import (
	"crypto/sha256"
	"maps"
	"math"
	"slices"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/internal/sandbox/standin"
)

const (
	passphrase  = network.TestNetworkPassphrase
	startLedger = 1_000_000
	day         = 17_280
	xlm         = 10_000_000
	// funds is what a holder has of each token, unless its name says otherwise.
	funds = 100 * xlm
)

// A world is the ledger that the real host and the sandbox both start from. Parties and tokens go by name.
type world struct {
	host    *soroban.Host
	draft   *ledger.Draft
	assets  []xdr.Asset
	tokens  map[string]xdr.ScAddress
	parties map[string]party
}

type party struct {
	address xdr.ScAddress
	// keys are enough to sign for it.
	keys []*keypair.Full
}

func key(name string) *keypair.Full {
	key, err := keypair.FromRawSeed(sha256.Sum256([]byte(name)))
	if err != nil {
		panic(err)
	}
	return key
}

func accountID(name string) xdr.AccountId { return xdr.MustAddress(key(name).Address()) }

func newWorld(wasm map[string][]byte) *world {
	w := &world{
		host: soroban.NewHost(passphrase, standin.All), draft: ledger.NewDraft(ledger.State{}, startLedger),
		tokens: map[string]xdr.ScAddress{}, parties: map[string]party{},
	}
	w.addAsset("XLM", xdr.MustNewNativeAsset())
	w.addAsset("USDC", xdr.MustNewCreditAsset("USDC", key("issuer").Address()))
	w.addAsset("GUARDED", xdr.MustNewCreditAsset("GUARDED", key("strict issuer").Address()))
	w.addAsset("EU", xdr.MustNewCreditAsset("EU", key("issuer").Address()))
	token := xdr.ContractId(sha256.Sum256([]byte("token")))
	w.host.Deploy(w.draft, token, soroban.Token(soroban.Metadata{}), wasm["token"])
	w.tokens["Wasm"] = scval.Contract(token)
	w.addAccounts()
	w.addContracts(wasm["account"])
	return w
}

func (w *world) addAsset(name string, asset xdr.Asset) {
	w.assets = append(w.assets, asset)
	w.tokens[name] = scval.Contract(w.host.DeployAsset(w.draft, asset))
	// A transfer tops the instance up to a week, so the random transfers will pay for top-ups.
	instance := w.draft.Edit(ledger.InstanceKey(w.tokens[name]))
	instance.LiveUntil = startLedger + 7*day
	w.draft.Put(instance)
}

func (w *world) addAccounts() {
	signer := func(name string, weight xdr.Uint32) xdr.Signer {
		return xdr.Signer{Key: xdr.MustSigner(key(name).Address()), Weight: weight}
	}
	owing := xdr.Liabilities{Selling: funds - 10, Buying: math.MaxInt64 - funds - 10}
	for name, shape := range map[string]struct {
		account func(*xdr.AccountEntry)
		line    func(*xdr.TrustLineEntry)
		signers []string
	}{
		"buyer": {}, "seller": {}, "another": {}, "issuer": {}, "no trustline": {}, "no account": {},
		"strict issuer": {account: func(a *xdr.AccountEntry) {
			a.Flags = xdr.Uint32(xdr.AccountFlagsAuthRequiredFlag | xdr.AccountFlagsAuthRevocableFlag)
		}},
		"frozen": {line: func(l *xdr.TrustLineEntry) {
			l.Flags = xdr.Uint32(xdr.TrustLineFlagsAuthorizedToMaintainLiabilitiesFlag)
		}},
		"full": {line: func(l *xdr.TrustLineEntry) { l.Limit = l.Balance }},
		"trader": {
			account: func(a *xdr.AccountEntry) {
				a.Ext = xdr.AccountEntryExt{V: 1, V1: &xdr.AccountEntryExtensionV1{Liabilities: xdr.Liabilities{Selling: funds - 3*xlm}}}
			},
			line: func(l *xdr.TrustLineEntry) {
				l.Ext = xdr.TrustLineEntryExt{V: 1, V1: &xdr.TrustLineEntryV1{Liabilities: owing}}
			},
		},
		"multisig": {signers: []string{"multisig", "cosigner"}, account: func(a *xdr.AccountEntry) {
			a.Thresholds, a.Signers = xdr.Thresholds{1, 1, 3, 5}, []xdr.Signer{signer("cosigner", 2)}
		}},
		"rotated": {signers: []string{"cosigner"}, account: func(a *xdr.AccountEntry) {
			a.Thresholds, a.Signers = xdr.Thresholds{}, []xdr.Signer{signer("cosigner", 1)}
		}},
	} {
		id := accountID(name)
		p := party{address: scval.Account(id)}
		if shape.signers == nil {
			shape.signers = []string{name}
		}
		for _, signer := range shape.signers {
			p.keys = append(p.keys, key(signer))
		}
		w.parties[name] = p
		if name != "no account" {
			w.addAccount(id, shape.account, shape.line, name != "no trustline")
		}
	}
}

func (w *world) addAccount(id xdr.AccountId, shapeAccount func(*xdr.AccountEntry), shapeLine func(*xdr.TrustLineEntry), trusts bool) {
	account := ledger.NewAccount(id, funds, startLedger)
	if shapeAccount != nil {
		shapeAccount(account.Data.Account)
	}
	for _, asset := range w.assets {
		if !trusts || asset.IsNative() || ledger.Issues(&id, asset) {
			continue
		}
		line := ledger.NewTrustline(id, asset)
		if line.Data.TrustLine.Balance = funds; shapeLine != nil {
			shapeLine(line.Data.TrustLine)
		}
		w.draft.Put(line)
		account.Data.Account.NumSubEntries++
	}
	w.draft.Put(account)
	w.store("Wasm", scval.Account(id), scval.Amount(funds), startLedger+100*day)
}

func (w *world) store(token string, holder xdr.ScAddress, balance xdr.ScVal, liveUntil uint32) {
	w.draft.Put(ledger.NewData(ledger.DataKey(w.tokens[token], soroban.BalanceKey(holder)), balance, liveUntil))
}

// addContracts deploys each smart account twice over: as Wasm for the real host, and as Go for the sandbox.
func (w *world) addContracts(code []byte) {
	heir := scval.Address(w.parties["another"].address)
	for name, shape := range map[string]struct {
		storage []xdr.ScMapEntry
		policy  func(*soroban.Call)
	}{
		"wallet": {}, "empty wallet": {}, "frozen wallet": {}, "archived wallet": {},
		"chatty wallet": {
			[]xdr.ScMapEntry{scval.Field("emit", scval.Void())},
			func(call *soroban.Call) { call.Emit(scval.Void(), scval.Symbol("spent")) },
		},
		"leaky wallet": {
			[]xdr.ScMapEntry{scval.Field("heir", heir), scval.Field("move", scval.Address(w.tokens["EU"]))},
			func(call *soroban.Call) {
				call.Invoke(w.tokens["EU"], "transfer", scval.Address(call.Self), heir, scval.Amount(1))
			},
		},
		"refusing wallet": {[]xdr.ScMapEntry{scval.Field("deny", scval.Void())}, func(call *soroban.Call) { call.Fail(7) }},
	} {
		id, owner := xdr.ContractId(sha256.Sum256([]byte(name))), *accountID(name).Ed25519
		contract := soroban.SmartAccount(owner)
		if shape.policy != nil {
			contract = soroban.SmartAccount(owner, shape.policy)
		}
		w.host.Deploy(w.draft, id, contract, code, append(shape.storage, scval.Field("owner", scval.Bytes(owner[:])))...)
		w.parties[name] = party{scval.Contract(id), []*keypair.Full{key(name)}}
		liveUntil := uint32(startLedger + 30*day)
		if name == "archived wallet" {
			liveUntil = startLedger - 1
		}
		for token := range w.tokens {
			switch {
			case name == "empty wallet":
			case token == "Wasm":
				w.store(token, scval.Contract(id), scval.Amount(funds), liveUntil)
			default:
				w.store(token, scval.Contract(id), soroban.ContractBalance(scval.Amount(funds), name != "frozen wallet", false), liveUntil)
			}
		}
	}
	w.parties["no contract"] = party{scval.Contract(xdr.ContractId{1}), []*keypair.Full{key("no contract")}}
	w.draft.Put(ledger.NewData(ledger.NonceKey(w.parties["buyer"].address, spentNonce), scval.Void(), startLedger+720))
}

const spentNonce = -1

func (w *world) entries() []Entry {
	state := ledger.State{}
	for _, change := range w.draft.Changes {
		state[change.ID] = change.After
	}
	var entries []Entry
	for _, id := range slices.Sorted(maps.Keys(state)) {
		entries = append(entries, Entry{ledger.Base64(&state[id].LedgerEntry), state[id].LiveUntil})
	}
	return entries
}
