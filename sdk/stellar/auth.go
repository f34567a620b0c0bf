package stellar

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// maxEnvelopeCharacters is the longest base64 envelope that [ParseInvocation] reads.
const maxEnvelopeCharacters = 65536

// The errors of [ParseInvocation] and [ParseAuthEntry].
var (
	ErrEnvelopeTooLarge = fmt.Errorf("over %d characters", maxEnvelopeCharacters)
	errNotEnvelope      = errors.New("not a transaction envelope in base64 XDR")
	errNotEntry         = errors.New("not an authorization entry in base64 XDR")
	errEnvelopeVersion  = errors.New("a v0 envelope or a fee bump, not a v1 envelope")
	ErrNotContractCall  = errors.New("not a transaction whose one operation is a contract call")
)

// Four bytes of XDR can stand for hundreds in memory. The depth leaves a smart
// account's signature about 25 levels of nesting.
var envelopeLimits = xdr.DecodeOptions{MaxDepth: 100, MaxMemoryBytes: 2 << 20}

// An Invocation is a transaction whose one operation is a contract call. Every payment is one.
type Invocation struct {
	Tx   *xdr.Transaction
	Call xdr.InvokeContractArgs
	Auth []AuthEntry
}

// ParseInvocation reads an untrusted envelope in base64, in bounded time and memory.
// It checks no signature, and leaves it to the caller which entries to accept.
func ParseInvocation(encoded string) (*Invocation, error) {
	var envelope xdr.TransactionEnvelope
	if err := decodeUntrusted(encoded, &envelope, errNotEnvelope); err != nil {
		return nil, err
	}
	if envelope.V1 == nil {
		return nil, errEnvelopeVersion
	}
	tx := &envelope.V1.Tx
	if len(tx.Operations) != 1 {
		return nil, ErrNotContractCall
	}
	invoke := tx.Operations[0].Body.InvokeHostFunctionOp
	if invoke == nil || invoke.HostFunction.InvokeContract == nil {
		return nil, ErrNotContractCall
	}
	return &Invocation{Tx: tx, Call: *invoke.HostFunction.InvokeContract, Auth: ParseAuth(invoke.Auth)}, nil
}

// ParseAuthEntry is [ParseInvocation] for a lone authorization entry.
func ParseAuthEntry(encoded string) (AuthEntry, error) {
	entries := make([]xdr.SorobanAuthorizationEntry, 1)
	if err := decodeUntrusted(encoded, &entries[0], errNotEntry); err != nil {
		return AuthEntry{}, err
	}
	return ParseAuth(entries)[0], nil
}

func decodeUntrusted(encoded string, into any, malformed error) error {
	if len(encoded) > maxEnvelopeCharacters {
		return ErrEnvelopeTooLarge
	}
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return malformed
	}
	if read, err := xdr.UnmarshalWithOptions(bytes.NewReader(raw), into, envelopeLimits); err != nil || read != len(raw) {
		return malformed
	}
	return nil
}

// An AuthKind says how an authorization entry is signed.
type AuthKind int

const (
	// AuthSourceAccount relies on the signature of the transaction's source account.
	AuthSourceAccount AuthKind = iota
	// AuthAddress carries an address's own signature, in V1 or V2 credentials.
	AuthAddress
	// AuthDelegated wraps V2 credentials together with signatures of other addresses.
	// Anyone can put a V2 signature into this wrapper, and it stays valid.
	AuthDelegated
)

// An AuthEntry is one authorization of a contract call. An AuthSourceAccount entry
// has no Signer, Nonce, Expiration or Signature.
type AuthEntry struct {
	XDR        xdr.SorobanAuthorizationEntry
	Kind       AuthKind
	Signer     Address
	Nonce      int64
	Expiration uint32 // the last ledger in which the entry can be used
	Signature  xdr.ScVal
}

// ParseAuth reads an operation's authorization entries, keeping their order:
// of several that fit a call, the network uses the first.
func ParseAuth(entries []xdr.SorobanAuthorizationEntry) []AuthEntry {
	parsed := make([]AuthEntry, len(entries))
	for i, entry := range entries {
		kind, credentials := AuthAddress, AddressCredentials(entry)
		if delegated := entry.Credentials.AddressWithDelegates; delegated != nil {
			kind, credentials = AuthDelegated, &delegated.AddressCredentials
		}
		if credentials == nil {
			parsed[i] = AuthEntry{XDR: entry, Kind: AuthSourceAccount}
			continue
		}
		signer, _ := AddressOf(credentials.Address) // No other kind of address can sign.
		parsed[i] = AuthEntry{
			XDR: entry, Kind: kind, Signer: signer, Nonce: int64(credentials.Nonce),
			Expiration: uint32(credentials.SignatureExpirationLedger), Signature: credentials.Signature,
		}
	}
	return parsed
}

// IsSigned reports whether the entry carries a signature, valid or not.
func (e AuthEntry) IsSigned() bool {
	return e.Kind != AuthSourceAccount && e.Signature.Type != xdr.ScValTypeScvVoid
}

// Transfer returns the call at the entry's root, if that is a token transfer.
func (e AuthEntry) Transfer() (Transfer, bool) {
	call := e.XDR.RootInvocation.Function.ContractFn
	if call == nil {
		return Transfer{}, false
	}
	return TransferOf(*call)
}
