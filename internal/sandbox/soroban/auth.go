package soroban

import (
	"bytes"
	"math/rand/v2"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// A grant is an authorization entry, given or being recorded.
type grant struct {
	address     xdr.ScAddress
	credentials xdr.SorobanCredentials
	root        *node
}

// A node is one call in a grant's invocation tree. It can be used once.
type node struct {
	function xdr.SorobanAuthorizedFunction
	children []*node
	used     bool
}

func newGrant(entry xdr.SorobanAuthorizationEntry, source xdr.AccountId) *grant {
	g := &grant{address: scval.Account(source), credentials: entry.Credentials, root: newNode(entry.RootInvocation)}
	if signed := Credentials(entry.Credentials); signed != nil {
		g.address = signed.Address
	}
	return g
}

func newNode(invocation xdr.SorobanAuthorizedInvocation) *node {
	n := &node{function: invocation.Function}
	for _, child := range invocation.SubInvocations {
		n.children = append(n.children, newNode(child))
	}
	return n
}

func (n *node) invocation() xdr.SorobanAuthorizedInvocation {
	invocation := xdr.SorobanAuthorizedInvocation{Function: n.function}
	for _, child := range n.children {
		invocation.SubInvocations = append(invocation.SubInvocations, child.invocation())
	}
	return invocation
}

func (g *grant) entry() xdr.SorobanAuthorizationEntry {
	return xdr.SorobanAuthorizationEntry{Credentials: g.credentials, RootInvocation: g.root.invocation()}
}

// RequireAuth fails unless address has authorized this call with these very arguments.
func (c *Call) RequireAuth(address xdr.ScAddress) {
	c.using = "require_auth"
	if c.caller != nil && c.caller.Self.Equals(address) {
		return
	}
	function := contractFunction(xdr.InvokeContractArgs{ContractAddress: c.Self, FunctionName: xdr.ScSymbol(c.Function), Args: c.Args})
	if c.run.invocation.Mode != Enforce {
		c.recordAuth(address, function)
		return
	}
	wanted := ledger.Encode(&function)
	covers := func(n *node) bool { return !n.used && bytes.Equal(ledger.Encode(&n.function), wanted) }
	if g, parent := c.enclosingGrant(address); g != nil {
		for _, child := range parent.children {
			if covers(child) {
				c.match(g, child)
				return
			}
		}
	} else {
		for _, g := range c.run.grants {
			if g.address.Equals(address) && covers(g.root) {
				c.match(g, g.root)
				c.run.redeem(g)
				return
			}
		}
	}
	c.run.fail(errAuthAction, "Unauthorized function call for address", scval.Address(address))
}

func contractFunction(call xdr.InvokeContractArgs) xdr.SorobanAuthorizedFunction {
	return xdr.SorobanAuthorizedFunction{Type: xdr.SorobanAuthorizedFunctionTypeSorobanAuthorizedFunctionTypeContractFn, ContractFn: &call}
}

// enclosingGrant finds the grant of address that a caller further up is acting under.
func (c *Call) enclosingGrant(address xdr.ScAddress) (*grant, *node) {
	for frame := c.caller; frame != nil; frame = frame.caller {
		for g, n := range frame.matched {
			if g.address.Equals(address) {
				return g, n
			}
		}
	}
	return nil, nil
}

func (c *Call) match(g *grant, n *node) {
	if c.matched == nil {
		c.matched = map[*grant]*node{}
	}
	c.matched[g], n.used = n, true
}

// redeem checks a grant's signature and expiry, and spends its nonce.
func (r *run) redeem(g *grant) {
	signed := Credentials(g.credentials)
	if signed == nil {
		return
	}
	address := scval.Address(g.address)
	if failure := r.authenticate(g, signed.Signature); failure != nil {
		if failure.Cause == errBudget || failure.Cause == errFootprint {
			panic(failure)
		}
		r.fail(errAuthAction, "failed account authentication with error", address, scval.Error(failure.Cause))
	}
	now, expiry := r.draft.Sequence, uint32(signed.SignatureExpirationLedger)
	if now > expiry {
		r.fail(errAuthInput, "signature has expired", address, scval.U32(now), scval.U32(expiry))
	}
	if latest := now + maxLifetime - 1; expiry > latest {
		r.fail(errAuthInput, "signature expiration is too late", address, scval.U32(latest), scval.U32(expiry))
	}
	r.spendNonce(g.address, signed.Nonce, expiry)
}

func (r *run) spendNonce(address xdr.ScAddress, nonce xdr.Int64, expiry uint32) {
	key := ledger.NonceKey(address, nonce)
	if r.get(key) != nil {
		r.fail(errAuthReplay, "nonce already exists for address", scval.Address(address))
	}
	r.put(ledger.NewData(key, scval.Void(), max(expiry, r.draft.Sequence+r.host.minTemporary-1)))
}

func (r *run) authenticate(g *grant, signature xdr.ScVal) *Failure {
	payload := signaturePayload(r.host.networkID, g.entry())
	if id := g.address.AccountId; id != nil {
		return r.catch(func() { r.checkAccount(*id, payload, signature) })
	}
	args := []xdr.ScVal{scval.Bytes(payload[:]), signature, scval.Vec(g.root.contexts()...)}
	return r.catch(func() {
		r.logCall(g.address, checkAuth, args)
		r.enter(g.address, checkAuth, args)
	})
}

// contexts lists the calls of a tree as __check_auth is shown them.
func (n *node) contexts() []xdr.ScVal {
	var contexts []xdr.ScVal
	if call := n.function.ContractFn; call != nil {
		contexts = append(contexts, scval.Vec(scval.Symbol("Contract"), scval.Struct(
			scval.Field("args", scval.Vec(call.Args...)),
			scval.Field("contract", scval.Address(call.ContractAddress)),
			scval.Field("fn_name", scval.Symbol(string(call.FunctionName))),
		)))
	}
	for _, child := range n.children {
		contexts = append(contexts, child.contexts()...)
	}
	return contexts
}

// recordAuth notes the authorization that the call will need, and pays for checking it.
func (c *Call) recordAuth(address xdr.ScAddress, function xdr.SorobanAuthorizedFunction) {
	r, n := c.run, &node{function: function}
	if g, parent := c.enclosingGrant(address); g != nil {
		parent.children = append(parent.children, n)
		c.match(g, n)
		return
	}
	if c.caller != nil && r.invocation.Mode != RecordNonRoot {
		r.fail(errAuthAction, "[recording authorization only] encountered authorization not tied to the root contract invocation for an address", scval.Address(address))
	}
	g := &grant{address: address, root: n}
	r.grants = append(r.grants, g)
	c.match(g, n)
	if address.Equals(scval.Account(r.invocation.Source)) {
		return
	}
	nonce := xdr.Int64(rand.Int64())
	g.credentials = newCredentials(xdr.SorobanAddressCredentials{Address: address, Nonce: nonce, Signature: scval.Void()}, r.invocation.RecordV2)
	r.spendNonce(address, nonce, r.draft.Sequence+maxLifetime-1)
	if id := address.AccountId; id != nil {
		r.get(ledger.AccountKey(*id))
		r.charge(signatureCost)
	} else {
		r.load(address)
	}
}

func (r *run) recordedAuth() []xdr.SorobanAuthorizationEntry {
	entries := make([]xdr.SorobanAuthorizationEntry, len(r.grants))
	for i, g := range r.grants {
		entries[i] = g.entry()
	}
	return entries
}
