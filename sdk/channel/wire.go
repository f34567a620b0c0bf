package channel

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// ManagedByFacilitator is the one value of voucherManager in this binding.
const ManagedByFacilitator = "facilitator"

// Terms are the members that a seller copies from /supported.
type Terms struct {
	FeesSponsored      bool            `json:"areFeesSponsored"`
	Contract           stellar.Address `json:"settlementContract"`
	ReceiverAuthorizer stellar.Address `json:"receiverAuthorizer"`
	WithdrawDelay      uint32          `json:"withdrawDelay"` // in seconds
}

// Supported is the extra of the scheme's kind in /supported.
type Supported struct {
	Terms
	VoucherManager []string `json:"voucherManager"`
	// MinDeposits has, for each asset, the smallest deposit that the facilitator sponsors.
	MinDeposits map[string]Amount `json:"minDeposits"`
}

// Extra returns the extra of a seller's terms in an asset, whose calls cost up to the ceiling.
func (s Supported) Extra(asset string, ceiling Amount) Extra {
	return Extra{Terms: s.Terms, VoucherManager: ManagedByFacilitator, MinDeposit: s.MinDeposits[asset].Max(ceiling)}
}

// Extra is the extra of a seller's terms.
type Extra struct {
	Terms
	VoucherManager string `json:"voucherManager"`
	MinDeposit     Amount `json:"minDeposit,omitzero"`
	Correction            // only in a corrective 402
}

// ParseExtra reads the extra of a seller's terms.
func ParseExtra(raw jsontext.Value) (Extra, error) {
	var extra Extra
	if json.Unmarshal(raw, &extra, x402.Lenient) != nil || !extra.Contract.IsContract() || !extra.ReceiverAuthorizer.IsAccount() ||
		extra.WithdrawDelay == 0 || extra.VoucherManager != ManagedByFacilitator {
		return Extra{}, errors.New(`extra needs settlementContract, receiverAuthorizer and withdrawDelay, which the facilitator gives in /supported, and "facilitator" as voucherManager`)
	}
	return extra, nil
}

// JSON returns the extra as it is sent.
func (e Extra) JSON() jsontext.Value { return encode(e) }

func encode(value any) jsontext.Value {
	encoded, _ := json.Marshal(value, x402.Lenient) // The types of this package always encode.
	return encoded
}

// For returns the channel in which a payer pays on a seller's terms.
func For(terms x402.Requirements, payer, sessionKey stellar.Address, salt Salt) (Channel, error) {
	network, networkErr := stellar.ParseNetwork(terms.Network)
	extra, extraErr := ParseExtra(terms.Extra)
	if err := errors.Join(networkErr, extraErr); err != nil {
		return Channel{}, err
	}
	config := Config{Payer: payer, PayerAuthorizer: sessionKey, ReceiverAuthorizer: extra.ReceiverAuthorizer, WithdrawDelay: extra.WithdrawDelay, Salt: salt}
	config.Receiver, _ = stellar.ParseAddress(terms.PayTo) // Validate refuses what cannot be read.
	config.Token, _ = stellar.ParseAddress(terms.Asset)
	if err := config.Validate(); err != nil {
		return Channel{}, err
	}
	return New(network, extra.Contract, config), nil
}

// The types of a payload.
const (
	TypeDeposit = "deposit"
	TypeVoucher = "voucher"
	TypeRefund  = "refund"
)

// A Payload is the payload of a payment.
type Payload struct {
	Type    string   `json:"type"`
	Config  Config   `json:"channelConfig"`
	Voucher Voucher  `json:"voucher"`
	Deposit *Deposit `json:"deposit,omitzero"`

	// Only a seller sets these, and only for /settle.
	PendingID string `json:"pendingId,omitzero"`
	Cancel    bool   `json:"cancel,omitzero"`
}

// A Deposit is the payer's signed authorization of [Channel.Deposit].
type Deposit struct {
	Amount        Amount `json:"amount"`
	Authorization string `json:"authorization"` // a SorobanAuthorizationEntry in base64 XDR
}

// Payload returns the payload that pays for a call with a voucher, or closes the channel with a refund voucher.
func (c Channel) Payload(v Voucher) Payload {
	if v.IsRefund() {
		return Payload{Type: TypeRefund, Config: c.Config, Voucher: v}
	}
	return Payload{Type: TypeVoucher, Config: c.Config, Voucher: v}
}

// DepositPayload returns the payload that makes a deposit, and then pays for a call.
func (c Channel) DepositPayload(v Voucher, amount Amount, signed xdr.SorobanAuthorizationEntry) (Payload, error) {
	encoded, err := xdr.MarshalBase64(signed)
	if err != nil {
		return Payload{}, fmt.Errorf("encode the authorization: %w", err)
	}
	return Payload{Type: TypeDeposit, Config: c.Config, Voucher: v, Deposit: &Deposit{amount, encoded}}, nil
}

// JSON returns the payload as it is sent.
func (p Payload) JSON() jsontext.Value { return encode(p) }

// ParsePayload reads an untrusted payload. It checks its form alone, and its errors quote nothing of it.
func ParsePayload(raw jsontext.Value) (Payload, error) {
	var wire struct {
		Payload
		Amount jsontext.Value `json:"amount"`
	}
	if json.Unmarshal(raw, &wire, x402.Lenient) != nil {
		return Payload{}, errors.New("a member has the wrong form: amounts and refundNonce are decimal strings, and ids, the salt and the signature are hexadecimal")
	}
	p := wire.Payload
	switch {
	case p.Type != TypeDeposit && p.Type != TypeVoucher && p.Type != TypeRefund:
		return Payload{}, errors.New("type must be deposit, voucher or refund")
	case (p.Type == TypeDeposit) != (p.Deposit != nil), p.Deposit != nil && p.Deposit.Amount.IsZero():
		return Payload{}, errors.New("a deposit, and nothing else, must have deposit.amount and deposit.authorization")
	case (p.Type == TypeRefund) != p.Voucher.IsRefund():
		return Payload{}, errors.New("a refund, and nothing else, must have a ceiling of zero in voucher.callId")
	case wire.Amount != nil:
		return Payload{}, errors.New("a refund is always in full, so it takes no amount")
	}
	return p, p.Config.Validate()
}

// Entry reads a deposit's authorization, which must be of this deposit and nothing else. It checks no signature.
// Its errors complete the sentence "The authorization is …".
func (d Deposit) Entry(c Channel) (stellar.AuthEntry, error) {
	entry, err := stellar.ParseAuthEntry(d.Authorization)
	if err != nil {
		return entry, err
	}
	given, givenErr := entry.XDR.RootInvocation.MarshalBinary()
	expected, expectedErr := c.Deposit(d.Amount).Tree.MarshalBinary()
	if givenErr != nil || expectedErr != nil || !bytes.Equal(given, expected) || entry.Kind != stellar.AuthAddress || entry.Signer != c.Payer {
		return entry, errors.New("not the payer's own authorization of this deposit, with its one transfer")
	}
	return entry, nil
}

// A Snapshot is a facilitator's account of a channel. To a buyer it is hearsay.
type Snapshot struct {
	ChannelID ID `json:"channelId"`
	State
	Charged Amount `json:"chargedCumulativeAmount"`
	// Reserved is the sum of the ceilings of the calls in flight.
	Reserved Amount `json:"reservedAmount"`
}

// Verified is the extra of a valid answer from /verify.
type Verified struct {
	Snapshot
	// PendingID is a secret that shows, at /settle, who verified the call.
	PendingID        string `json:"pendingId"`
	ExpiresInSeconds int    `json:"expiresInSeconds"`
	Repeat           bool   `json:"repeat,omitzero"`
}

// A Receipt is the extra of a success from /settle.
type Receipt struct {
	CommitmentID CallID   `json:"commitmentId"`
	Charged      *Amount  `json:"chargedAmount,omitempty"` // nil for a refund
	ChargeCount  int64    `json:"chargeCount"`
	State        Snapshot `json:"channelState"`
}

// IsFor reports whether the receipt states a charge that the voucher's call can have had.
func (r Receipt) IsFor(v Voucher) bool {
	return r.CommitmentID == v.CallID && r.Charged != nil && !r.Charged.Exceeds(v.CallID.Ceiling())
}

// A Correction is the extra of a refusal that the buyer can recover from. A seller copies it into its 402.
type Correction struct {
	State   *Snapshot     `json:"channelState,omitzero"`
	Voucher *VoucherState `json:"voucherState,omitzero"`
}

// A VoucherState is the highest voucher that a facilitator holds, less the members that the snapshot has.
type VoucherState struct {
	SignedMaxClaimable Amount    `json:"signedMaxClaimable"`
	CallID             CallID    `json:"callId"`
	Signature          Signature `json:"signature"`
}

// Voucher returns the whole voucher.
func (s VoucherState) Voucher(channel ID, refundNonce uint32) Voucher {
	return Voucher{channel, refundNonce, s.SignedMaxClaimable, s.CallID, s.Signature}
}
