package channel

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"time"

	"github.com/souk402/souk/sdk/stellar"
)

// ClockTolerance is how far a voucher's time may be from a facilitator's clock when it first sees the voucher.
const ClockTolerance = 2 * time.Minute

// A CallID sets one call's voucher apart from all others. It holds the time of signing, 8 random bytes and the call's ceiling.
type CallID [32]byte

// NewCallID returns the id of a call that may cost up to the ceiling. A ceiling of zero asks to close the channel.
func NewCallID(now time.Time, ceiling Amount) (id CallID) {
	binary.BigEndian.PutUint64(id[:], uint64(now.UnixMilli()))
	rand.Read(id[8:16])
	ceiling.value().FillBytes(id[16:])
	return id
}

// Time returns when the buyer says that it signed.
func (id CallID) Time() time.Time { return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:]))) }

// Ceiling returns the most that the call may be charged.
func (id CallID) Ceiling() Amount { return Amount{n: new(big.Int).SetBytes(id[16:])} }

func (id CallID) String() string { return ID(id).String() }

// MarshalText writes the id in hexadecimal.
func (id CallID) MarshalText() ([]byte, error) { return ID(id).MarshalText() }

// UnmarshalText reads 64 hexadecimal digits.
func (id *CallID) UnmarshalText(text []byte) error { return decodeHex(id[:], text) }

// A Signature is an ed25519 signature.
type Signature [ed25519.SignatureSize]byte

// MarshalText writes the signature in hexadecimal.
func (s Signature) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText reads 128 hexadecimal digits.
func (s *Signature) UnmarshalText(text []byte) error { return decodeHex(s[:], text) }

// A Voucher lets a channel's receiver claim up to a total, and pays for one call.
type Voucher struct {
	ChannelID    ID        `json:"channelId"`
	RefundNonce  uint32    `json:"refundNonce,string"`
	MaxClaimable Amount    `json:"maxClaimableAmount"`
	CallID       CallID    `json:"callId"`
	Signature    Signature `json:"signature"`
}

// IsRefund reports whether the voucher is the payer's consent to close the channel. It then pays for no call.
func (v Voucher) IsRefund() bool { return [16]byte(v.CallID[16:]) == [16]byte{} }

// Message returns the bytes that are signed.
func (v Voucher) Message() []byte {
	purpose := "x402 batch-settlement voucher"
	if v.IsRefund() {
		purpose = "x402 batch-settlement refund"
	}
	message := append([]byte(purpose), v.ChannelID[:]...)
	message = binary.BigEndian.AppendUint32(message, v.RefundNonce)
	message = append(message, v.MaxClaimable.value().FillBytes(make([]byte, 16))...)
	return append(message, v.CallID[:]...)
}

// Signed reports whether the voucher is for this channel, and has a signature that the contract accepts.
func (c Channel) Signed(v Voucher) bool {
	key := c.PayerAuthorizer.Key()
	return v.ChannelID == c.ID && stellar.VerifySignature(key[:], v.Message(), v.Signature[:])
}

// A SessionKey signs vouchers. It can spend a channel's escrow on that channel's receiver, and nothing else.
type SessionKey struct{ private ed25519.PrivateKey }

// NewSessionKey returns the key with an ed25519 seed.
func NewSessionKey(seed [32]byte) SessionKey { return SessionKey{ed25519.NewKeyFromSeed(seed[:])} }

// DeriveSessionKey returns the session key for a secret, such as a wallet's raw seed. A buyer that
// has lost all else can then find its channels again. The key reveals nothing of the secret.
func DeriveSessionKey(secret []byte) SessionKey {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("x402 batch-settlement session key"))
	return NewSessionKey([32]byte(mac.Sum(nil)))
}

// IsZero reports whether there is no key.
func (k SessionKey) IsZero() bool { return k.private == nil }

// Address returns the key as a config's PayerAuthorizer.
func (k SessionKey) Address() stellar.Address {
	return stellar.AccountAddress([32]byte(k.private[ed25519.SeedSize:]))
}

// Sign returns the voucher with its signature.
func (k SessionKey) Sign(v Voucher) Voucher {
	v.Signature = Signature(ed25519.Sign(k.private, v.Message()))
	return v
}
