package stellar

import (
	"encoding/binary"
	"errors"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// ErrAddress is returned for anything but a well-formed G, C or M address.
// It never quotes the input, which may be a secret pasted by mistake.
var ErrAddress = errors.New("not a G, C or M address with a valid checksum")

// An Address is an account (G), a contract (C) or a muxed account (M).
// Addresses compare with ==; the zero value is no address.
type Address struct {
	kind    strkey.VersionByte
	key     [32]byte
	muxedID uint64
}

// AccountAddress returns the G address of an ed25519 public key.
func AccountAddress(key [32]byte) Address {
	return Address{kind: strkey.VersionByteAccountID, key: key}
}

// ContractAddress returns the C address of a contract id.
func ContractAddress(id [32]byte) Address {
	return Address{kind: strkey.VersionByteContract, key: id}
}

// MuxedAddress returns the M address of an account and an id within it.
func MuxedAddress(key [32]byte, id uint64) Address {
	return Address{kind: strkey.VersionByteMuxedAccount, key: key, muxedID: id}
}

// ParseAddress reads a G, C or M address.
func ParseAddress(text string) (Address, error) {
	kind, raw, err := strkey.DecodeAny(text)
	switch {
	case err != nil:
		return Address{}, ErrAddress
	case kind == strkey.VersionByteAccountID && len(raw) == 32:
		return AccountAddress([32]byte(raw)), nil
	case kind == strkey.VersionByteContract && len(raw) == 32:
		return ContractAddress([32]byte(raw)), nil
	case kind == strkey.VersionByteMuxedAccount && len(raw) == 40:
		return MuxedAddress([32]byte(raw), binary.BigEndian.Uint64(raw[32:])), nil
	}
	return Address{}, ErrAddress
}

// MustAddress is ParseAddress for text that is known to be good.
func MustAddress(text string) Address {
	address, err := ParseAddress(text)
	if err != nil {
		panic(err)
	}
	return address
}

// AddressOf converts an XDR address. It reports false for the kinds that
// cannot take part in a payment, such as liquidity pools.
func AddressOf(address xdr.ScAddress) (Address, bool) {
	switch address.Type {
	case xdr.ScAddressTypeScAddressTypeAccount:
		return AccountAddress(*address.AccountId.Ed25519), true
	case xdr.ScAddressTypeScAddressTypeContract:
		return ContractAddress(*address.ContractId), true
	case xdr.ScAddressTypeScAddressTypeMuxedAccount:
		return MuxedAddress(address.MuxedAccount.Ed25519, uint64(address.MuxedAccount.Id)), true
	default:
		return Address{}, false
	}
}

// AddressIn returns the address that a contract value holds, if it holds one.
func AddressIn(value xdr.ScVal) (Address, bool) {
	address, ok := value.GetAddress()
	if !ok {
		return Address{}, false
	}
	return AddressOf(address)
}

// IsAccount reports whether a is a G address.
func (a Address) IsAccount() bool { return a.kind == strkey.VersionByteAccountID }

// IsContract reports whether a is a C address.
func (a Address) IsContract() bool { return a.kind == strkey.VersionByteContract }

// MuxedID returns the id within an M address.
func (a Address) MuxedID() (uint64, bool) {
	return a.muxedID, a.kind == strkey.VersionByteMuxedAccount
}

// Key returns the public key or contract id.
func (a Address) Key() [32]byte { return a.key }

// Base returns the address that holds the balance: for an M address its G
// account, and otherwise a itself.
func (a Address) Base() Address {
	if a.kind == strkey.VersionByteMuxedAccount {
		return AccountAddress(a.key)
	}
	return a
}

// AccountID returns the account behind a G or M address.
func (a Address) AccountID() xdr.AccountId {
	return xdr.AccountId{Type: xdr.PublicKeyTypePublicKeyTypeEd25519, Ed25519: new(xdr.Uint256(a.key))}
}

// ScAddress returns a as XDR.
func (a Address) ScAddress() xdr.ScAddress {
	switch a.kind {
	case strkey.VersionByteContract:
		return xdr.ScAddress{Type: xdr.ScAddressTypeScAddressTypeContract, ContractId: new(xdr.ContractId(a.key))}
	case strkey.VersionByteMuxedAccount:
		muxed := xdr.MuxedEd25519Account{Id: xdr.Uint64(a.muxedID), Ed25519: a.key}
		return xdr.ScAddress{Type: xdr.ScAddressTypeScAddressTypeMuxedAccount, MuxedAccount: &muxed}
	default:
		return xdr.ScAddress{Type: xdr.ScAddressTypeScAddressTypeAccount, AccountId: new(a.AccountID())}
	}
}

// ScVal returns a as a contract value.
func (a Address) ScVal() xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvAddress, Address: new(a.ScAddress())}
}

func (a Address) String() string {
	switch a.kind {
	case 0:
		return ""
	case strkey.VersionByteMuxedAccount:
		return strkey.MustEncode(a.kind, binary.BigEndian.AppendUint64(a.key[:], a.muxedID))
	default:
		return strkey.MustEncode(a.kind, a.key[:])
	}
}

// MarshalText writes the address as String does.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads the address as ParseAddress does.
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAddress(string(text))
	return err
}
