package soroban

import (
	"math"
	"math/big"
	"strings"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// The errors of the built-in contracts.
var (
	errAuthentication   = contractError(5)
	errAccountMissing   = contractError(6)
	errNegativeAmount   = contractError(8)
	errAllowance        = contractError(9)
	errBalance          = contractError(10)
	errDeauthorized     = contractError(11)
	errOverflow         = contractError(12)
	errTrustlineMissing = contractError(13)
	errBelowReserve     = contractError(14)
)

const (
	assetDecimals    = 7
	instanceLifetime = 7 * day
	// BalanceLifetime is how long a C holder's balance lives once it has been extended.
	BalanceLifetime = 30 * day
)

// Once its instance, or a C holder's balance, has only this many ledgers to live, the next call to an asset contract extends it by a day.
const (
	InstanceThreshold = instanceLifetime - day
	BalanceThreshold  = BalanceLifetime - day
)

// AssetContract returns the id that an asset's contract has on this network, deployed or not.
func (h *Host) AssetContract(asset xdr.Asset) xdr.ContractId {
	return ledger.Must(asset.ContractID(h.passphrase))
}

// Asset returns the classic asset behind a contract, or nil if it is not an asset contract.
func (h *Host) Asset(id xdr.ContractId) *xdr.Asset { return h.assets[id] }

// DeployAsset installs the Stellar Asset Contract of a classic asset.
func (h *Host) DeployAsset(draft *ledger.Draft, asset xdr.Asset) xdr.ContractId {
	id := h.AssetContract(asset)
	draft.Put(assetInstance(id, asset, draft.Sequence+MaxLifetime-1))
	h.registerAsset(id, asset)
	return id
}

// createAsset is DeployAsset by a transaction, which pays rent for the minimum lifetime.
func (r *run) createAsset(asset xdr.Asset) xdr.ScVal {
	id := r.host.AssetContract(asset)
	r.requireUnused(id)
	r.charge(callCost)
	r.createdAsset = &asset
	r.put(assetInstance(id, asset, r.draft.Sequence+r.host.minPersistent-1))
	return scval.Address(scval.Contract(id))
}

func (h *Host) registerAsset(id xdr.ContractId, asset xdr.Asset) {
	metadata := assetMetadata(asset)
	h.assets[id], h.contracts[id] = &asset, func(call *Call) xdr.ScVal { return assetCall{call, asset, metadata}.dispatch() }
}

func assetMetadata(asset xdr.Asset) Metadata {
	name := asset.StringCanonical()
	code, _, _ := strings.Cut(name, ":")
	return Metadata{Name: name, Symbol: code, Decimals: assetDecimals}
}

func assetInstance(id xdr.ContractId, asset xdr.Asset, liveUntil uint32) *ledger.Entry {
	info := scval.Vec(scval.Symbol("Native"))
	var admin xdr.ScMap
	if issuer := ledger.Issuer(asset); issuer != nil {
		var kind, code string
		if short := asset.AlphaNum4; short != nil {
			kind, code = "AlphaNum4", string(short.AssetCode[:])
		} else {
			kind, code = "AlphaNum12", string(asset.AlphaNum12.AssetCode[:])
		}
		info = scval.Vec(scval.Symbol(kind), scval.Struct(
			scval.Field("asset_code", scval.String(code)), scval.Field("issuer", scval.Bytes(issuer.Ed25519[:]))))
		admin = xdr.ScMap{{Key: scval.Vec(scval.Symbol("Admin")), Val: scval.Address(scval.Account(*issuer))}}
	}
	storage := append(xdr.ScMap{assetMetadata(asset).Storage()}, admin...)
	storage = append(storage, xdr.ScMapEntry{Key: scval.Vec(scval.Symbol("AssetInfo")), Val: info})
	return newInstance(id, xdr.ContractExecutable{Type: xdr.ContractExecutableTypeContractExecutableStellarAsset}, storage, liveUntil)
}

type assetCall struct {
	*Call
	asset    xdr.Asset
	metadata Metadata
}

func (c assetCall) dispatch() xdr.ScVal {
	switch {
	case c.Function == "transfer" && len(c.Args) == 3:
		c.transfer()
		return scval.Void()
	case c.Function == "approve" && len(c.Args) == 4:
		c.approve()
		return scval.Void()
	case c.Function == "transfer_from" && len(c.Args) == 4:
		c.transferFrom()
		return scval.Void()
	case c.Function == "allowance" && len(c.Args) == 2:
		c.run.extendLifetime(ledger.InstanceKey(c.Self), instanceLifetime)
		amount, _ := c.allowance(c.holder(c.Args[0]), c.holder(c.Args[1]))
		return scval.I128(amount)
	case c.Function == "balance" && len(c.Args) == 1:
		c.run.extendLifetime(ledger.InstanceKey(c.Self), instanceLifetime)
		return c.balance(c.holder(c.Args[0]))
	case c.Function == "authorized" && len(c.Args) == 1:
		c.run.extendLifetime(ledger.InstanceKey(c.Self), instanceLifetime)
		return scval.Bool(c.authorized(c.holder(c.Args[0])))
	default:
		return c.metadata.dispatch(c.Call)
	}
}

// holder reads an argument that must be a G or C address.
func (c assetCall) holder(arg xdr.ScVal) xdr.ScAddress {
	address, _ := arg.GetAddress()
	if address.AccountId == nil && address.ContractId == nil {
		c.run.fail(errUnexpectedVal, "argument is not an address", arg)
	}
	return address
}

// amount reads an argument that must be an i128 and not negative.
func (c assetCall) amount(arg xdr.ScVal) *big.Int {
	if arg.I128 == nil {
		c.run.fail(errUnexpectedVal, "argument is not an amount", arg)
	}
	amount := scval.BigInt(arg)
	if amount.Sign() < 0 {
		c.run.fail(errNegativeAmount, "negative amount is not allowed", arg)
	}
	return amount
}

func (c assetCall) transfer() {
	if c.Args[1].Address == nil {
		c.run.fail(errUnexpectedVal, "argument is not an address", c.Args[1])
	}
	base, muxedID := scval.Unmux(*c.Args[1].Address)
	from, to, amount := c.holder(c.Args[0]), c.holder(scval.Address(base)), c.amount(c.Args[2])
	c.RequireAuth(from)
	c.run.extendLifetime(ledger.InstanceKey(c.Self), instanceLifetime)
	c.move(from, to, muxedID, amount)
}

func (c assetCall) move(from, to xdr.ScAddress, muxedID *xdr.Uint64, amount *big.Int) {
	c.spend(from, amount)
	c.receive(to, amount)
	data, topics := TransferEvent(c.asset, from, to, muxedID, scval.I128(amount))
	c.Emit(data, topics...)
}

// TransferEvent describes a movement of a classic asset, which is a mint or a burn when the issuer is a party.
func TransferEvent(asset xdr.Asset, from, to xdr.ScAddress, muxedID *xdr.Uint64, amount xdr.ScVal) (data xdr.ScVal, topics []xdr.ScVal) {
	name := scval.String(asset.StringCanonical())
	data = transferData(amount, muxedID)
	switch mints, burns := ledger.Issues(from.AccountId, asset), ledger.Issues(to.AccountId, asset); {
	case mints && !burns:
		return data, []xdr.ScVal{scval.Symbol("mint"), scval.Address(to), name}
	case burns && !mints:
		return amount, []xdr.ScVal{scval.Symbol("burn"), scval.Address(from), name}
	default:
		return data, []xdr.ScVal{scval.Symbol("transfer"), scval.Address(from), scval.Address(to), name}
	}
}

func (c assetCall) balance(holder xdr.ScAddress) xdr.ScVal {
	if ledger.Issues(holder.AccountId, c.asset) {
		return scval.Amount(math.MaxInt64)
	}
	if holder.AccountId != nil {
		balance, _, _ := c.holding(*holder.AccountId).Holding()
		return scval.Amount(int64(*balance))
	}
	stored, ok := c.Get(BalanceKey(holder))
	if !ok {
		return scval.Amount(0)
	}
	c.run.extendLifetime(ledger.DataKey(c.Self, BalanceKey(holder)), BalanceLifetime)
	amount, _ := scval.Member(stored, "amount")
	return amount
}

func (c assetCall) holding(id xdr.AccountId) *ledger.Entry {
	entry := c.run.get(ledger.HoldingKey(id, c.asset))
	switch {
	case entry == nil && c.asset.IsNative():
		c.run.fail(errAccountMissing, "account entry is missing", scval.Address(scval.Account(id)))
	case entry == nil:
		c.run.fail(errTrustlineMissing, "trustline entry is missing for account", scval.Address(scval.Account(id)))
	}
	return entry
}

func (c assetCall) authorized(holder xdr.ScAddress) bool {
	if id := holder.AccountId; id != nil {
		return c.asset.IsNative() || ledger.Issues(id, c.asset) || c.holding(*id).Authorized()
	}
	if stored, ok := c.Get(BalanceKey(holder)); ok {
		authorized, _ := scval.Member(stored, "authorized")
		return authorized.MustB()
	}
	return !c.issuerFlags().IsAuthRequired()
}

func (c assetCall) issuerFlags() xdr.AccountFlags {
	if issuer := ledger.Issuer(c.asset); issuer != nil {
		return xdr.AccountFlags(c.run.account(*issuer).Flags)
	}
	return 0
}

func (c assetCall) requireAuthorized(holder xdr.ScAddress) {
	if !c.authorized(holder) {
		c.run.fail(errDeauthorized, "balance is deauthorized")
	}
}

func (c assetCall) spend(from xdr.ScAddress, amount *big.Int) {
	c.requireAuthorized(from)
	if from.AccountId != nil {
		if !amount.IsInt64() {
			c.run.fail(errOverflow, "spent amount is too large for an i64")
		}
		c.addClassic(*from.AccountId, -amount.Int64())
		return
	}
	stored, ok := c.Get(BalanceKey(from))
	if !ok {
		if amount.Sign() > 0 {
			c.run.fail(errBalance, "zero balance is not sufficient to spend", scval.I128(amount))
		}
		return
	}
	held, _ := scval.Member(stored, "amount")
	if scval.BigInt(held).Cmp(amount) < 0 {
		c.run.fail(errBalance, "balance is not sufficient to spend", stored, scval.I128(amount))
	}
	c.addToContract(from, stored, new(big.Int).Neg(amount))
}

func (c assetCall) receive(to xdr.ScAddress, amount *big.Int) {
	c.requireAuthorized(to)
	if to.AccountId != nil {
		if !amount.IsInt64() {
			c.run.fail(errOverflow, "received amount is too large for an i64")
		}
		c.addClassic(*to.AccountId, amount.Int64())
		return
	}
	stored, ok := c.Get(BalanceKey(to))
	if !ok {
		stored = ContractBalance(scval.Amount(0), true, c.issuerFlags().IsAuthClawbackEnabled())
	}
	c.addToContract(to, stored, amount)
}

// BalanceKey is where, in a token's storage, a holder's balance is kept.
func BalanceKey(holder xdr.ScAddress) xdr.ScVal {
	return scval.Vec(scval.Symbol("Balance"), scval.Address(holder))
}

// ContractBalance is what an asset contract stores for a C holder.
func ContractBalance(amount xdr.ScVal, authorized, clawback bool) xdr.ScVal {
	return scval.Struct(
		scval.Field("amount", amount), scval.Field("authorized", scval.Bool(authorized)), scval.Field("clawback", scval.Bool(clawback)))
}

func (c assetCall) addToContract(holder xdr.ScAddress, stored xdr.ScVal, amount *big.Int) {
	held, _ := scval.Member(stored, "amount")
	clawback, _ := scval.Member(stored, "clawback")
	sum := new(big.Int).Add(scval.BigInt(held), amount)
	if sum.BitLen() > 127 {
		c.run.fail(errOverflow, "balance overflow in receive_balance")
	}
	c.Set(BalanceKey(holder), ContractBalance(scval.I128(sum), true, clawback.MustB()))
	c.run.extendLifetime(ledger.DataKey(c.Self, BalanceKey(holder)), BalanceLifetime)
}

func (c assetCall) addClassic(id xdr.AccountId, amount int64) {
	if ledger.Issues(&id, c.asset) {
		return
	}
	if c.asset.IsNative() && amount > 0 && c.run.get(ledger.AccountKey(id)) == nil {
		if amount < 2*ledger.BaseReserve {
			c.run.fail(errBelowReserve, "transfer amount is below minimum balance for new account", scval.I64(amount), scval.I64(2*ledger.BaseReserve))
		}
		c.run.put(ledger.NewAccount(id, amount, c.Ledger()))
		return
	}
	entry := c.holding(id).Clone()
	balance, least, most := entry.Holding()
	if amount > 0 && int64(*balance) > math.MaxInt64-amount {
		c.run.fail(errBalance, "resulting balance overflow")
	}
	if *balance += xdr.Int64(amount); *balance < least || *balance > most {
		c.run.fail(errBalance, "resulting balance is not within the allowed range",
			scval.I64(int64(least)), scval.I64(int64(*balance)), scval.I64(int64(most)))
	}
	c.run.put(entry)
}
