package scheme

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A Failure is the network's account of a transfer that did not run.
type Failure struct {
	Text        string // a simulation's error; empty for a transaction that failed on chain
	Diagnostics []xdr.DiagnosticEvent
	// CustomToken is set unless the token is a Stellar Asset Contract. Others
	// number their errors in their own way.
	CustomToken bool
}

// A hostError is one entry of the host's error log.
type hostError struct {
	name    string // such as Error(Auth, InvalidInput)
	message string
	values  []xdr.ScVal
	emitter stellar.Address // the contract that was running, if known
}

// Diagnose names the cause of a failure. It also returns the party that is shown to be
// at fault, or the zero address. It never guesses: a party that is blamed too often is
// refused for an hour, so a guess would let either party lock the other out.
func Diagnose(transfer stellar.Transfer, failure Failure) (*Refusal, stellar.Address) {
	log := errorLog(failure)
	final := log[len(log)-1].name

	// The host repeats an error at each level that it passes through. The first has the detail.
	cause := log[slices.IndexFunc(log, func(e hostError) bool { return e.name == final })]
	switch {
	case strings.HasPrefix(final, "Error(Auth,"), final == "Error(Crypto, InvalidInput)":
		return diagnoseAuth(transfer.From, cause, log), transfer.From
	case strings.HasPrefix(final, "Error(Contract,") && failure.CustomToken:
		return Refuse(x402.CodeTokenRejected, "The token refused the transfer with %s.", final), nobody
	case strings.HasPrefix(final, "Error(Contract,") && cause.emitter == transfer.To && transfer.To != transfer.Asset:
		// An asset never calls its recipient, so this is a scheme's contract refusing a deposit, for what its payer did or signed.
		return unexplained(final), transfer.From
	case strings.HasPrefix(final, "Error(Contract,"):
		refusal, party := diagnoseAsset(transfer, lastCallError(log, transfer.Asset, final))
		if transfer.From.IsContract() && party != transfer.From {
			// A wallet can choose how the log ends: the host silently drops the events that pass its budget for diagnostics.
			party = nobody
		}
		return refusal, party
	}
	return unexplained(final), nobody
}

// lastCallError returns the detail of the error with which the last call of an asset failed. Earlier ones are
// a wallet's to choose: asked by a scheme's contract, it can try any call of the asset and ignore the failure.
func lastCallError(log []hostError, asset stellar.Address, name string) hostError {
	cause := hostError{name: name}
	for _, e := range slices.Backward(log) {
		if e.name == name && e.emitter == asset {
			cause = e
		} else if cause.emitter == asset {
			break
		}
	}
	return cause
}

var nobody stellar.Address

func unexplained(name string) *Refusal {
	return Refuse(x402.CodeSimulationFailed, "The transfer fails with %s.", name)
}

func diagnoseAuth(payer stellar.Address, cause hostError, log []hostError) *Refusal {
	logged := func(words string) bool {
		return slices.ContainsFunc(log, func(e hostError) bool { return strings.Contains(e.message, words) })
	}
	switch {
	case cause.name == "Error(Auth, ExistingValue)":
		return Refuse(x402.CodeNonceUsed, "This authorization's nonce has been used. Sign a new payment.")
	case strings.Contains(cause.message, "expiration is too late"):
		return Refuse(x402.CodeExpirationTooFar, "The authorization expires later than the network allows.")
	case cause.name == "Error(Auth, InvalidInput)" && (cause.message == "" || strings.Contains(cause.message, "expired")):
		return Refuse(x402.CodeExpired, "The authorization has expired. Sign a new one.")
	case cause.message != "" && !logged("failed account authentication") && !logged("ED25519"):
		return Refuse(x402.CodeUnauthorizedInvocation, "The authorization does not cover all that the token asks of the payer.")
	case payer.IsContract():
		return Refuse(x402.CodeSmartAccountRejected, "The smart account %s refused the authorization.", payer)
	case slices.ContainsFunc(log, hostError.isMissingAccount):
		return Refuse(x402.CodeAccountMissing, "The payer's account %s does not exist.", payer)
	}
	return Refuse(x402.CodeInvalidSignature, "The signatures are not those of signers of %s who together reach its medium threshold.", payer)
}

func (e hostError) isMissingAccount() bool {
	return e.name == "Error(Storage, MissingValue)" || e.name == stellar.AssetAccountMissing
}

// diagnoseAsset reads the errors of the Stellar Asset Contract, most of which
// fit either party.
func diagnoseAsset(transfer stellar.Transfer, cause hostError) (*Refusal, stellar.Address) {
	payer, recipient := transfer.From, transfer.To.Base()
	party, named := nobody, false
	for _, value := range cause.values {
		if address, ok := stellar.AddressIn(value); ok && (address == payer || address == recipient) {
			party, named = address, true
		}
	}
	if !named && payer.IsContract() != recipient.IsContract() && cause.name == stellar.AssetTrustlineMissing {
		// Only accounts have trustlines.
		if party, named = payer, true; payer.IsContract() {
			party = recipient
		}
	}

	switch cause.name {
	case stellar.AssetAccountMissing:
		if !named {
			return Refuse(x402.CodeAccountMissing, "The payer's or the recipient's account does not exist."), nobody
		}
		return Refuse(x402.CodeAccountMissing, "The account %s does not exist.", party), party
	case stellar.AssetBelowReserve:
		return Refuse(x402.CodeAccountMissing, "The account %s does not exist, and the amount is too small to create it.", recipient), recipient
	case stellar.AssetBalanceOutOfRange:
		if cause.isAboveRange() {
			// Anyone can fill a trustline by paying into it. Only its owner can set a limit below the amount.
			if party = nobody; transfer.Amount.Cmp(big.NewInt(int64(*cause.values[2].I64))) > 0 {
				party = recipient
			}
			return Refuse(x402.CodeRecipientTrustlineFull, "The recipient %s has no room for the amount. It must raise its trustline's limit.", recipient), party
		}
		if cause.message != "" {
			party = payer // The number alone could as well mean that the recipient is full.
		}
		return Refuse(x402.CodeInsufficientFunds, "The payer %s cannot spend %s of this asset.", payer, transfer.Amount), party
	case stellar.AssetOverflow:
		return Refuse(x402.CodeInsufficientFunds, "The amount is more than a balance of this asset can hold."), nobody
	case stellar.AssetNotAuthorized:
		return Refuse(x402.CodeTrustlineNotAuthorized, "The issuer has not authorized the payer or the recipient to hold this asset."), party
	case stellar.AssetTrustlineMissing:
		switch {
		case !named:
			return Refuse(x402.CodeSimulationFailed, "The payer or the recipient has no trustline for this asset."), nobody
		case party == recipient:
			return Refuse(x402.CodeRecipientTrustlineMissing, "The recipient %s has no trustline for this asset.", party), party
		}
		return Refuse(x402.CodePayerTrustlineMissing, "The payer %s has no trustline for this asset.", party), party
	}
	return unexplained(cause.name), nobody
}

// isAboveRange reads the (least, resulting, greatest) balance of a range error.
func (e hostError) isAboveRange() bool {
	if len(e.values) != 3 || e.values[1].I64 == nil || e.values[2].I64 == nil {
		return false
	}
	return *e.values[1].I64 > *e.values[2].I64
}

var errorName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`Error\(\w{1,20}, #?\w{1,20}\)`) })

// errorLog lists a failure's errors, oldest first. It is never empty.
func errorLog(failure Failure) []hostError {
	var log []hostError
	for _, diagnostic := range failure.Diagnostics {
		event := diagnostic.Event
		if event.Type != xdr.ContractEventTypeDiagnostic || landing.EventName(event) != "error" {
			continue
		}
		body := event.Body.V0
		if len(body.Topics) < 2 || body.Topics[1].Error == nil {
			continue
		}
		entry, message := hostError{name: nameOf(*body.Topics[1].Error)}, body.Data
		if values, _ := body.Data.GetVec(); values != nil && len(*values) > 0 {
			message, entry.values = (*values)[0], (*values)[1:]
		}
		if event.ContractId != nil {
			entry.emitter = stellar.ContractAddress(*event.ContractId)
		}
		text, _ := message.GetStr()
		entry.message = string(text)
		log = append(log, entry)
	}
	if name := errorName().FindString(failure.Text); name != "" {
		return append(log, hostError{name: name})
	}
	if log == nil {
		return []hostError{{name: "an error that the node does not name"}}
	}
	return log
}

func nameOf(e xdr.ScError) string {
	if e.ContractCode != nil {
		return fmt.Sprintf("Error(Contract, #%d)", *e.ContractCode)
	}
	return fmt.Sprintf("Error(%s, %s)",
		strings.TrimPrefix(e.Type.String(), "ScErrorTypeSce"), strings.TrimPrefix(e.Code.String(), "ScErrorCodeScec"))
}
