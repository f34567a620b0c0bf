package sandbox

import (
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// successResult returns the result of an operation that succeeds, and whether the sandbox supports the operation.
func successResult(op xdr.Operation) (xdr.OperationResult, bool) {
	if soroban.Runs(op) {
		return hostResult(op, &xdr.InvokeHostFunctionResult{Success: &xdr.Hash{}}), true
	}
	// Only the arm that Type names is ever encoded.
	result := xdr.OperationResult{Tr: &xdr.OperationResultTr{
		Type:                op.Body.Type,
		CreateAccountResult: &xdr.CreateAccountResult{},
		PaymentResult:       &xdr.PaymentResult{},
		ChangeTrustResult:   &xdr.ChangeTrustResult{},
		SetOptionsResult:    &xdr.SetOptionsResult{},
		AccountMergeResult:  &xdr.AccountMergeResult{SourceAccountBalance: new(xdr.Int64)},
		BumpSeqResult:       &xdr.BumpSequenceResult{},
	}}
	if trust := op.Body.ChangeTrustOp; trust != nil {
		return result, trust.Line.LiquidityPool == nil
	}
	return result, slices.Contains([]xdr.OperationType{
		xdr.OperationTypeCreateAccount, xdr.OperationTypePayment, xdr.OperationTypeSetOptions,
		xdr.OperationTypeAccountMerge, xdr.OperationTypeBumpSequence,
	}, op.Body.Type)
}

// A classicOperation is one classic operation in progress. After a failure its draft is thrown away.
type classicOperation struct {
	host   *soroban.Host
	draft  *ledger.Draft
	source xdr.AccountId
	events []xdr.ContractEvent
}

func (c *classicOperation) run(op xdr.Operation) (xdr.OperationResult, bool) {
	if c.account(c.source) == nil {
		return xdr.OperationResult{Code: xdr.OperationResultCodeOpNoAccount}, false
	}
	result, _ := successResult(op)
	var ok bool
	switch body, tr := op.Body, result.Tr; {
	case body.CreateAccountOp != nil:
		ok = setCode(&tr.CreateAccountResult.Code, c.createAccount(body.CreateAccountOp))
	case body.PaymentOp != nil:
		ok = setCode(&tr.PaymentResult.Code, c.pay(body.PaymentOp))
	case body.ChangeTrustOp != nil:
		ok = setCode(&tr.ChangeTrustResult.Code, c.changeTrust(body.ChangeTrustOp))
	case body.SetOptionsOp != nil:
		ok = setCode(&tr.SetOptionsResult.Code, c.setOptions(body.SetOptionsOp))
	case body.Destination != nil:
		*tr.AccountMergeResult.SourceAccountBalance = c.account(c.source).Data.Account.Balance
		ok = setCode(&tr.AccountMergeResult.Code, c.merge(*body.Destination))
	default:
		ok = setCode(&tr.BumpSeqResult.Code, c.bumpSequence(body.BumpSequenceOp.BumpTo))
	}
	return result, ok
}

// setCode stores a result code, and reports whether it means success.
func setCode[Code ~int32](field *Code, code Code) bool {
	*field = code
	return code == 0
}

func (c *classicOperation) account(id xdr.AccountId) *ledger.Entry {
	return c.draft.Edit(ledger.AccountKey(id))
}

func (c *classicOperation) delete(entry *ledger.Entry) { c.draft.Set(ledger.IDOf(entry.Key()), nil) }

func (c *classicOperation) emitTransfer(asset xdr.Asset, to xdr.AccountId, muxedID *xdr.Uint64, amount xdr.Int64) {
	data, topics := soroban.TransferEvent(asset, scval.Account(c.source), scval.Account(to), muxedID, scval.Amount(int64(amount)))
	c.events = append(c.events, soroban.NewEvent(xdr.ContractEventTypeContract, new(c.host.AssetContract(asset)), data, topics...))
}

// add changes a balance, and reports whether it stays in range.
func (c *classicOperation) add(entry *ledger.Entry, amount xdr.Int64) bool {
	balance, least, most := entry.Holding()
	if amount < 0 && *balance+amount < least || amount > most-*balance {
		return false
	}
	*balance += amount
	c.draft.Put(entry)
	return true
}

func (c *classicOperation) createAccount(op *xdr.CreateAccountOp) xdr.CreateAccountResultCode {
	if op.StartingBalance < 0 || op.Destination.Equals(c.source) {
		return xdr.CreateAccountResultCodeCreateAccountMalformed
	}
	if c.account(op.Destination) != nil {
		return xdr.CreateAccountResultCodeCreateAccountAlreadyExist
	}
	account := ledger.NewAccount(op.Destination, int64(op.StartingBalance), c.draft.Sequence)
	if c.draft.Put(account); account.Spendable() < 0 {
		return xdr.CreateAccountResultCodeCreateAccountLowReserve
	}
	if !c.add(c.account(c.source), -op.StartingBalance) {
		return xdr.CreateAccountResultCodeCreateAccountUnderfunded
	}
	c.emitTransfer(xdr.MustNewNativeAsset(), op.Destination, nil, op.StartingBalance)
	return xdr.CreateAccountResultCodeCreateAccountSuccess
}

func (c *classicOperation) pay(op *xdr.PaymentOp) xdr.PaymentResultCode {
	to := op.Destination.ToAccountId()
	if op.Amount <= 0 {
		return xdr.PaymentResultCodePaymentMalformed
	}
	if c.account(to) == nil {
		return xdr.PaymentResultCodePaymentNoDestination
	}
	for _, side := range []struct {
		id                            xdr.AccountId
		amount                        xdr.Int64
		missing, frozen, outOfBalance xdr.PaymentResultCode
	}{
		{to, op.Amount, xdr.PaymentResultCodePaymentNoTrust, xdr.PaymentResultCodePaymentNotAuthorized, xdr.PaymentResultCodePaymentLineFull},
		{c.source, -op.Amount, xdr.PaymentResultCodePaymentSrcNoTrust, xdr.PaymentResultCodePaymentSrcNotAuthorized, xdr.PaymentResultCodePaymentUnderfunded},
	} {
		switch holding := c.draft.Edit(ledger.HoldingKey(side.id, op.Asset)); {
		case ledger.Issues(&side.id, op.Asset):
		case holding == nil:
			return side.missing
		case !holding.Authorized():
			return side.frozen
		case !c.add(holding, side.amount):
			return side.outOfBalance
		}
	}
	var muxedID *xdr.Uint64
	if muxed := op.Destination.Med25519; muxed != nil {
		muxedID = &muxed.Id
	}
	c.emitTransfer(op.Asset, to, muxedID, op.Amount)
	return xdr.PaymentResultCodePaymentSuccess
}

func (c *classicOperation) changeTrust(op *xdr.ChangeTrustOp) xdr.ChangeTrustResultCode {
	asset := op.Line.ToAsset()
	if asset.IsNative() || op.Limit < 0 || ledger.Issues(&c.source, asset) {
		return xdr.ChangeTrustResultCodeChangeTrustMalformed
	}
	line, owner := c.draft.Edit(ledger.TrustlineKey(c.source, asset)), c.account(c.source)
	switch {
	case line == nil && op.Limit == 0, line != nil && op.Limit < line.Data.TrustLine.Balance:
		return xdr.ChangeTrustResultCodeChangeTrustInvalidLimit
	case line == nil:
		return c.openTrustline(owner, asset, op.Limit)
	case op.Limit == 0:
		owner.Data.Account.NumSubEntries--
		c.draft.Put(owner)
		c.delete(line)
	default:
		line.Data.TrustLine.Limit = op.Limit
		c.draft.Put(line)
	}
	return xdr.ChangeTrustResultCodeChangeTrustSuccess
}

func (c *classicOperation) openTrustline(owner *ledger.Entry, asset xdr.Asset, limit xdr.Int64) xdr.ChangeTrustResultCode {
	issuer := c.account(*ledger.Issuer(asset))
	if issuer == nil {
		return xdr.ChangeTrustResultCodeChangeTrustNoIssuer
	}
	line := ledger.NewTrustline(c.source, asset)
	line.Data.TrustLine.Limit = limit
	if xdr.AccountFlags(issuer.Data.Account.Flags).IsAuthRequired() {
		line.Data.TrustLine.Flags = 0
	}
	owner.Data.Account.NumSubEntries++
	c.draft.Put(owner)
	if c.draft.Put(line); owner.Spendable() < 0 {
		return xdr.ChangeTrustResultCodeChangeTrustLowReserve
	}
	return xdr.ChangeTrustResultCodeChangeTrustSuccess
}

func (c *classicOperation) setOptions(op *xdr.SetOptionsOp) xdr.SetOptionsResultCode {
	entry := c.account(c.source)
	account := entry.Data.Account
	for i, value := range []*xdr.Uint32{op.MasterWeight, op.LowThreshold, op.MedThreshold, op.HighThreshold} {
		if value != nil && *value > 255 {
			return xdr.SetOptionsResultCodeSetOptionsThresholdOutOfRange
		}
		if value != nil {
			account.Thresholds[i] = byte(*value)
		}
	}
	if op.HomeDomain != nil {
		account.HomeDomain = *op.HomeDomain
	}
	if op.ClearFlags != nil {
		account.Flags &^= *op.ClearFlags
	}
	if op.SetFlags != nil {
		account.Flags |= *op.SetFlags
	}
	if signer := op.Signer; signer != nil {
		signers := slices.DeleteFunc(slices.Clone(account.Signers), func(s xdr.Signer) bool { return s.Key.Equals(signer.Key) })
		if signer.Weight > 0 {
			signers = append(signers, *signer)
		}
		if len(signers) > maxSigners {
			return xdr.SetOptionsResultCodeSetOptionsTooManySigners
		}
		if replaceSigners(account, signers); entry.Spendable() < 0 {
			return xdr.SetOptionsResultCodeSetOptionsLowReserve
		}
	}
	c.draft.Put(entry)
	return xdr.SetOptionsResultCodeSetOptionsSuccess
}

const maxSigners = 20

func replaceSigners(account *xdr.AccountEntry, signers []xdr.Signer) {
	account.NumSubEntries += xdr.Uint32(len(signers) - len(account.Signers))
	account.Signers = xdr.SortSignersByKey(signers)
	if v1 := account.Ext.V1; v1 != nil && v1.Ext.V2 != nil {
		v1.Ext.V2.SignerSponsoringIDs = make([]xdr.SponsorshipDescriptor, len(signers))
	}
}

func (c *classicOperation) merge(destination xdr.MuxedAccount) xdr.AccountMergeResultCode {
	to := destination.ToAccountId()
	entry, recipient := c.account(c.source), c.account(to)
	account := entry.Data.Account
	switch {
	case to.Equals(c.source):
		return xdr.AccountMergeResultCodeAccountMergeMalformed
	case recipient == nil:
		return xdr.AccountMergeResultCodeAccountMergeNoAccount
	case int(account.NumSubEntries) > len(account.Signers):
		return xdr.AccountMergeResultCodeAccountMergeHasSubEntries
	case account.SeqNum >= xdr.SequenceNumber(c.draft.Sequence)<<32:
		return xdr.AccountMergeResultCodeAccountMergeSeqnumTooFar
	case !c.add(recipient, account.Balance):
		return xdr.AccountMergeResultCodeAccountMergeDestFull
	}
	c.delete(entry)
	c.emitTransfer(xdr.MustNewNativeAsset(), to, nil, account.Balance)
	return xdr.AccountMergeResultCodeAccountMergeSuccess
}

func (c *classicOperation) bumpSequence(to xdr.SequenceNumber) xdr.BumpSequenceResultCode {
	if to < 0 {
		return xdr.BumpSequenceResultCodeBumpSequenceBadSeq
	}
	entry := c.account(c.source)
	entry.Data.Account.SeqNum = max(entry.Data.Account.SeqNum, to)
	c.draft.Put(entry)
	return xdr.BumpSequenceResultCodeBumpSequenceSuccess
}
