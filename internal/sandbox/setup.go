package sandbox

import (
	"crypto/rand"
	"fmt"
	"math/big"
	"strings"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

const (
	// Unit is one XLM, or one of any classic asset, in base units.
	Unit = 10_000_000
	// StartingBalance is the XLM that Fund and Friendbot give a new account.
	StartingBalance = 10_000 * Unit
)

func contractText(id xdr.ContractId) string {
	return strkey.MustEncode(strkey.VersionByteContract, id[:])
}

// USDC is the contract of the network's real USDC.
func (n *Network) USDC() string { return contractText(n.usdc) }

// XLM is the contract of the native asset.
func (n *Network) XLM() string { return contractText(n.xlm) }

// Fund creates a G account with StartingBalance. It reports false if the account exists.
func (n *Network) Fund(account string) (created bool) {
	n.setUp(func(draft *ledger.Draft) { created = fund(draft, xdr.MustAddress(account)) })
	return created
}

func fund(draft *ledger.Draft, id xdr.AccountId) bool {
	if draft.Get(ledger.IDOf(ledger.AccountKey(id))) != nil {
		return false
	}
	draft.Put(ledger.NewAccount(id, StartingBalance, draft.Sequence))
	return true
}

// Mint adds to a G, M or C holder's balance of a token, funding the account
// and opening the trustline if need be. The amount may be zero or negative.
func (n *Network) Mint(token, holder string, amount int64) {
	n.setUp(func(draft *ledger.Draft) {
		asset, key := n.balanceKey(token, holder)
		if key.ContractData != nil {
			draft.Put(mintToData(draft.Get(ledger.IDOf(key)), key, asset != nil, amount, draft.Sequence))
			return
		}
		address, _ := scval.Unmux(scval.MustAddress(holder))
		id := *address.AccountId
		fund(draft, id)
		entry := draft.Edit(key)
		if entry == nil {
			entry = ledger.NewTrustline(id, *asset)
			account := draft.Edit(ledger.AccountKey(id))
			account.Data.Account.NumSubEntries++
			draft.Put(account)
		}
		balance, _, _ := entry.Holding()
		*balance += xdr.Int64(amount)
		draft.Put(entry)
	})
}

func mintToData(old *ledger.Entry, key xdr.LedgerKey, classic bool, amount int64, sequence uint32) *ledger.Entry {
	value := scval.I128(new(big.Int).Add(amountIn(old), big.NewInt(amount)))
	if classic {
		value = soroban.ContractBalance(value, true, false)
	}
	return ledger.NewData(key, value, sequence+soroban.BalanceLifetime)
}

// balanceKey finds where a holder keeps a token, and the classic asset behind the token if there is one.
func (n *Network) balanceKey(token, holder string) (*xdr.Asset, xdr.LedgerKey) {
	contract := scval.MustAddress(token)
	if n.state[ledger.IDOf(ledger.InstanceKey(contract))] == nil {
		panic("sandbox: no such token: " + token)
	}
	address, _ := scval.Unmux(scval.MustAddress(holder))
	asset := n.host.Asset(*contract.ContractId)
	if asset != nil && address.AccountId != nil {
		return asset, ledger.HoldingKey(*address.AccountId, *asset)
	}
	return asset, ledger.DataKey(contract, soroban.BalanceKey(address))
}

func amountIn(entry *ledger.Entry) *big.Int {
	if entry == nil {
		return new(big.Int)
	}
	if data := entry.Data.ContractData; data != nil {
		if amount, ok := scval.Member(data.Val, "amount"); ok {
			return scval.BigInt(amount)
		}
		return scval.BigInt(data.Val)
	}
	balance, _, _ := entry.Holding()
	return big.NewInt(int64(*balance))
}

// Balance is what a holder has of a token: zero if it has no account or trustline.
func (n *Network) Balance(token, holder string) int64 {
	n.mu.RLock()
	defer n.mu.RUnlock()
	_, key := n.balanceKey(token, holder)
	return amountIn(n.state[ledger.IDOf(key)]).Int64()
}

// Entry returns a copy of a ledger entry, or nil.
func (n *Network) Entry(key xdr.LedgerKey) *ledger.Entry {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.state[ledger.IDOf(key)].Clone()
}

// Account returns a copy of a G account, or nil.
func (n *Network) Account(account string) *xdr.AccountEntry {
	if entry := n.Entry(ledger.AccountKey(xdr.MustAddress(account))); entry != nil {
		return entry.Data.Account
	}
	return nil
}

func edit(draft *ledger.Draft, key xdr.LedgerKey, change func(*ledger.Entry)) {
	entry := draft.Edit(key)
	if entry == nil {
		panic(fmt.Sprintf("sandbox: no such entry: %s", ledger.Base64(&key)))
	}
	change(entry)
	draft.Put(entry)
}

// EditEntry changes any entry, such as when a contract's code or instance expires.
func (n *Network) EditEntry(key xdr.LedgerKey, change func(*ledger.Entry)) {
	n.setUp(func(draft *ledger.Draft) { edit(draft, key, change) })
}

// EditAccount changes a G account: its sequence, flags, balance or anything else.
func (n *Network) EditAccount(account string, change func(*xdr.AccountEntry)) {
	n.EditEntry(ledger.AccountKey(xdr.MustAddress(account)), func(entry *ledger.Entry) { change(entry.Data.Account) })
}

// SetHomeDomain sets a G account's home_domain.
func (n *Network) SetHomeDomain(account, domain string) {
	n.EditAccount(account, func(entry *xdr.AccountEntry) { entry.HomeDomain = xdr.String32(domain) })
}

// SetSigners gives a G account these signers and weights, and one threshold
// for everything. Its own key signs only if it is among them.
func (n *Network) SetSigners(account string, threshold byte, weights map[string]byte) {
	n.EditAccount(account, func(entry *xdr.AccountEntry) {
		entry.Thresholds = xdr.Thresholds{weights[account], threshold, threshold, threshold}
		var signers []xdr.Signer
		for signer, weight := range weights {
			if signer != account {
				signers = append(signers, xdr.Signer{Key: xdr.MustSigner(signer), Weight: xdr.Uint32(weight)})
			}
		}
		replaceSigners(entry, signers)
	})
}

// editBalance changes the entry in which a holder keeps a token.
func (n *Network) editBalance(token, holder string, change func(*ledger.Entry)) {
	n.setUp(func(draft *ledger.Draft) {
		_, key := n.balanceKey(token, holder)
		edit(draft, key, change)
	})
}

// SetLimit sets the limit of a G account's trustline.
func (n *Network) SetLimit(token, account string, limit int64) {
	n.editBalance(token, account, func(entry *ledger.Entry) { entry.Data.TrustLine.Limit = xdr.Int64(limit) })
}

// Freeze takes away a G or C holder's authorization to use an issued asset.
func (n *Network) Freeze(token, holder string) {
	n.editBalance(token, holder, func(entry *ledger.Entry) {
		if line := entry.Data.TrustLine; line != nil {
			line.Flags = xdr.Uint32(xdr.TrustLineFlagsAuthorizedToMaintainLiabilitiesFlag)
		} else {
			entry.Data.ContractData.Val = soroban.ContractBalance(scval.I128(amountIn(entry)), false, false)
		}
	})
}

// Archive expires a C holder's balance, so that its next use pays to restore it.
func (n *Network) Archive(token, holder string) {
	n.editBalance(token, holder, func(entry *ledger.Entry) { entry.LiveUntil = 1 })
}

// TopUpIn shortens the lifetime of an asset contract, and of these C holders' balances, so that their rent falls
// due this many ledgers after the latest. With 1, a transfer that is simulated now does not include that rent, but owes it on chain.
func (n *Network) TopUpIn(ledgers uint32, token string, holders ...string) {
	n.setUp(func(draft *ledger.Draft) {
		shorten := func(key xdr.LedgerKey, threshold uint32) {
			edit(draft, key, func(entry *ledger.Entry) { entry.LiveUntil = draft.Sequence + ledgers + threshold })
		}
		shorten(ledger.InstanceKey(scval.MustAddress(token)), soroban.InstanceThreshold)
		for _, holder := range holders {
			_, key := n.balanceKey(token, holder)
			shorten(key, soroban.BalanceThreshold)
		}
	})
}

// SetRent changes the price of a KB's rent from its floor of 1,000. The real one rises with the size of all contracts' state.
func (n *Network) SetRent(stroops int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.host.RentPerKB = stroops
}

// NewAsset deploys the asset contract of CODE:issuer and returns its address.
// Any code will do, so this also makes look-alikes of USDC.
func (n *Network) NewAsset(code, issuer string) (token string) {
	n.setUp(func(draft *ledger.Draft) { token = contractText(n.deployAsset(draft, code, issuer)) })
	return token
}

func (n *Network) deployAsset(draft *ledger.Draft, code, issuer string) xdr.ContractId {
	fund(draft, xdr.MustAddress(issuer))
	return n.host.DeployAsset(draft, xdr.MustNewCreditAsset(code, issuer))
}

// Deploy installs a contract written in Go, with the given instance storage, and returns its address.
func (n *Network) Deploy(contract soroban.Contract, storage ...xdr.ScMapEntry) string {
	var id xdr.ContractId
	_, _ = rand.Read(id[:]) // It never fails.
	const wasmHeader = "\x00asm\x01\x00\x00\x00"
	n.setUp(func(draft *ledger.Draft) { n.host.Deploy(draft, id, contract, []byte(wasmHeader), storage...) })
	return contractText(id)
}

// Install uploads Wasm that has a stand-in, and deploys it as this account would with the Wasm's hash
// as the salt. It returns the address. Code and instance have the longest lifetime.
func (n *Network) Install(deployer string, wasm []byte) (contract string) {
	n.setUp(func(draft *ledger.Draft) {
		contract = contractText(n.host.Install(draft, scval.MustAddress(deployer), wasm))
	})
	return contract
}

// NewToken deploys a token that is no classic asset, whatever its name claims.
func (n *Network) NewToken(metadata soroban.Metadata) string {
	return n.Deploy(soroban.Token(metadata), metadata.Storage())
}

// NewSmartAccount deploys a contract account that owner's key signs for.
// Policies run inside __check_auth, where they can emit events, move the
// account's other balances, burn instructions or refuse.
func (n *Network) NewSmartAccount(owner string, policies ...func(*soroban.Call)) string {
	return n.Deploy(soroban.SmartAccount(*xdr.MustAddress(owner).Ed25519, policies...))
}

// token resolves what a faucet's user may call a token: a code, or a contract.
func (n *Network) token(name string) (string, bool) {
	switch strings.ToUpper(name) {
	case "", "USDC":
		return n.USDC(), true
	case "XLM":
		return n.XLM(), true
	}
	return name, strkey.IsValidContractAddress(name) && n.Entry(ledger.InstanceKey(scval.MustAddress(name))) != nil
}
