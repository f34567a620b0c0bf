package soroban

import (
	"bytes"
	"iter"
	"math/rand/v2"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// An authEntry is an authorization entry, given or being recorded, and the address that it speaks for.
type authEntry struct {
	xdr.SorobanAuthorizationEntry
	address xdr.ScAddress
}

// An authNode is one call in an entry's invocation tree. It can be used once.
type authNode = xdr.SorobanAuthorizedInvocation

func newAuthEntry(entry xdr.SorobanAuthorizationEntry, source xdr.AccountId) *authEntry {
	if signed := Credentials(entry.Credentials); signed != nil {
		return &authEntry{entry, signed.Address}
	}
	return &authEntry{entry, scval.Account(source)}
}

// RequireAuth fails unless address has authorized this call with these very arguments.
func (c *Call) RequireAuth(address xdr.ScAddress) {
	c.hostFunction = "require_auth"
	c.requireAuth(address, c.function(c.Args))
}

// RequireAuthFor is RequireAuth with arguments of the contract's choosing.
func (c *Call) RequireAuthFor(address xdr.ScAddress, args ...xdr.ScVal) {
	c.hostFunction = "require_auth_for_args"
	c.requireAuth(address, c.function(args))
}

func (c *Call) function(args []xdr.ScVal) xdr.SorobanAuthorizedFunction {
	return contractFunction(xdr.InvokeContractArgs{ContractAddress: c.Self, FunctionName: xdr.ScSymbol(c.Function), Args: args})
}

func (c *Call) requireAuth(address xdr.ScAddress, function xdr.SorobanAuthorizedFunction) {
	if c.caller != nil && c.caller.Self.Equals(address) {
		return
	}
	if c.run.invocation.Mode != Enforce {
		c.recordAuth(address, function)
		return
	}
	wanted := ledger.Encode(&function)
	covers := func(n *authNode) bool { return !c.run.usedAuth[n] && bytes.Equal(ledger.Encode(&n.Function), wanted) }
	enclosed := false
	for entry, parent := range c.enclosingEntries(address) {
		enclosed = true
		for i := range parent.SubInvocations {
			if child := &parent.SubInvocations[i]; covers(child) {
				c.match(entry, child)
				return
			}
		}
	}
	for _, entry := range c.run.auth {
		if !enclosed && entry.address.Equals(address) && covers(&entry.RootInvocation) {
			c.match(entry, &entry.RootInvocation)
			c.run.useEntry(entry)
			return
		}
	}
	c.run.fail(errAuthAction, "Unauthorized function call for address", scval.Address(address))
}

func contractFunction(call xdr.InvokeContractArgs) xdr.SorobanAuthorizedFunction {
	return xdr.SorobanAuthorizedFunction{Type: xdr.SorobanAuthorizedFunctionTypeSorobanAuthorizedFunctionTypeContractFn, ContractFn: &call}
}

// enclosingEntries yields the address's entries that outer calls have already used, each with the innermost node that was used.
func (c *Call) enclosingEntries(address xdr.ScAddress) iter.Seq2[*authEntry, *authNode] {
	return func(yield func(*authEntry, *authNode) bool) {
		for _, entry := range c.run.auth {
			frame := c.caller
			for frame != nil && frame.matched[entry] == nil {
				frame = frame.caller
			}
			if frame != nil && entry.address.Equals(address) && !yield(entry, frame.matched[entry]) {
				return
			}
		}
	}
}

func (c *Call) match(entry *authEntry, n *authNode) {
	c.matched[entry], c.run.usedAuth[n] = n, true
}

// useEntry checks an entry's signature and expiry, and spends its nonce.
func (r *run) useEntry(entry *authEntry) {
	signed := Credentials(entry.Credentials)
	if signed == nil {
		return
	}
	address := scval.Address(entry.address)
	if failure := r.authenticate(entry, signed.Signature); failure != nil {
		if failure.Cause == errBudget || failure.Cause == errFootprint {
			panic(failure)
		}
		r.fail(errAuthAction, "failed account authentication with error", address, scval.Error(failure.Cause))
	}
	now, expiry := r.draft.Sequence, uint32(signed.SignatureExpirationLedger)
	if now > expiry {
		r.fail(errAuthInput, "signature has expired", address, scval.U32(now), scval.U32(expiry))
	}
	if latest := now + MaxLifetime - 1; expiry > latest {
		r.fail(errAuthInput, "signature expiration is too late", address, scval.U32(latest), scval.U32(expiry))
	}
	r.spendNonce(entry.address, signed.Nonce, expiry)
}

func (r *run) spendNonce(address xdr.ScAddress, nonce xdr.Int64, expiry uint32) {
	key := ledger.NonceKey(address, nonce)
	if r.get(key) != nil {
		r.fail(errAuthReplay, "nonce already exists for address", scval.Address(address))
	}
	r.put(ledger.NewData(key, scval.Void(), max(expiry, r.draft.Sequence+r.host.minTemporary-1)))
}

func (r *run) authenticate(entry *authEntry, signature xdr.ScVal) *Failure {
	payload := signaturePayload(r.host.networkID, entry.SorobanAuthorizationEntry)
	if id := entry.address.AccountId; id != nil {
		return r.catch(func() { r.checkAccount(*id, payload, signature) })
	}
	args := []xdr.ScVal{scval.Bytes(payload[:]), signature, scval.Vec(authContexts(entry.RootInvocation)...)}
	return r.catch(func() {
		r.logCall(entry.address, checkAuth, args)
		r.enter(entry.address, checkAuth, args)
	})
}

// authContexts lists the calls of a tree as __check_auth is shown them.
func authContexts(n authNode) []xdr.ScVal {
	var contexts []xdr.ScVal
	if call := n.Function.ContractFn; call != nil {
		contexts = append(contexts, scval.Vec(scval.Symbol("Contract"), scval.Struct(
			scval.Field("args", scval.Vec(call.Args...)),
			scval.Field("contract", scval.Address(call.ContractAddress)),
			scval.Field("fn_name", scval.Symbol(string(call.FunctionName))),
		)))
	}
	for _, child := range n.SubInvocations {
		contexts = append(contexts, authContexts(child)...)
	}
	return contexts
}

// recordAuth notes the authorization that the call will need, and pays for checking it.
func (c *Call) recordAuth(address xdr.ScAddress, function xdr.SorobanAuthorizedFunction) {
	r, n := c.run, authNode{Function: function}
	for entry, parent := range c.enclosingEntries(address) {
		parent.SubInvocations = append(parent.SubInvocations, n)
		c.match(entry, &parent.SubInvocations[len(parent.SubInvocations)-1])
		return
	}
	if c.caller != nil && r.invocation.Mode != RecordNonRoot {
		r.fail(errAuthAction, "[recording authorization only] encountered authorization not tied to the root contract invocation for an address", scval.Address(address))
	}
	entry := &authEntry{xdr.SorobanAuthorizationEntry{RootInvocation: n}, address}
	r.auth = append(r.auth, entry)
	c.match(entry, &entry.RootInvocation)
	if address.Equals(scval.Account(r.invocation.Source)) {
		return
	}
	nonce := xdr.Int64(rand.Int64())
	entry.Credentials = newCredentials(xdr.SorobanAddressCredentials{Address: address, Nonce: nonce, Signature: scval.Void()}, r.invocation.RecordV2)
	r.spendNonce(address, nonce, r.draft.Sequence+MaxLifetime-1)
	if id := address.AccountId; id != nil {
		r.get(ledger.AccountKey(*id))
		r.charge(signatureCost)
	} else {
		r.load(address)
	}
}
