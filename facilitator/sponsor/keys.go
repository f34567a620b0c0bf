package sponsor

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

type signer struct {
	key     *keypair.Full
	address stellar.Address
}

func newSigner(key *keypair.Full) signer { return signer{key, stellar.MustAddress(key.Address())} }

func (s signer) muxed() xdr.MuxedAccount {
	id := s.address.AccountID()
	return id.ToMuxedAccount()
}

// A keyring never changes once it is shared.
type keyring struct {
	channels  []signer
	owned     map[stellar.Address]bool
	addresses []string // the sponsor, then the channel accounts
}

// derive returns a keyring with at least count channel accounts. Their keys follow from
// the sponsor's, so one secret recovers them all, even with the database lost.
func (s *Sponsor) derive(count int) *keyring {
	if keys := s.keys.Load(); len(keys.channels) >= count {
		return keys
	}
	s.extending.Lock()
	defer s.extending.Unlock()
	old := s.keys.Load()
	keys := &keyring{slices.Clone(old.channels), maps.Clone(old.owned), slices.Clone(old.addresses)}
	for number := len(keys.channels); number < count; number++ {
		channel := s.derivedSigner(fmt.Sprint("channel ", number))
		keys.channels = append(keys.channels, channel)
		keys.owned[channel.address] = true
		keys.addresses = append(keys.addresses, channel.key.Address())
	}
	s.keys.Store(keys)
	return keys
}

func (s *Sponsor) settlingSigners() (settlers []signer) {
	for _, key := range s.SettlingKeys {
		settlers = append(settlers, newSigner(key))
	}
	if settlers == nil {
		return []signer{s.derivedSigner("settling account")}
	}
	return settlers
}

// Settlers returns the settling accounts. New payments should name the first.
func (s *Sponsor) Settlers() (accounts []stellar.Address) {
	for _, settler := range s.settlers {
		accounts = append(accounts, settler.address)
	}
	return accounts
}

// Authorize signs an authorization entry of one of the settling accounts.
func (s *Sponsor) Authorize(entry *xdr.SorobanAuthorizationEntry, settler stellar.Address) error {
	i := slices.IndexFunc(s.settlers, func(s signer) bool { return s.address == settler })
	if i < 0 {
		return fmt.Errorf("SETTLING_SECRET no longer has the key of %s", settler)
	}
	return s.network.Sign(entry, s.settlers[i].key)
}

// Nonce returns the same number for a seed on every replica. Nobody else can foresee it, and so find two seeds that share one.
func (s *Sponsor) Nonce(seed []byte) int64 {
	return int64(binary.BigEndian.Uint64(s.derivedSecret(fmt.Sprintf("nonce %x", seed))))
}

func (s *Sponsor) derivedSecret(purpose string) []byte {
	mac := hmac.New(sha256.New, []byte(s.Key.Seed()))
	mac.Write(fmt.Appendf(nil, "souk %s on %s", purpose, s.network.ID))
	return mac.Sum(nil)
}

func (s *Sponsor) derivedSigner(purpose string) signer {
	key, err := keypair.FromRawSeed([32]byte(s.derivedSecret(purpose)))
	if err != nil {
		panic(err) // Any 32 bytes are a seed.
	}
	return newSigner(key)
}

// Owns reports whether an address is the sponsor's, a channel account's or a settling account's.
func (s *Sponsor) Owns(address stellar.Address) bool { return s.keys.Load().owned[address] }

// Signers returns the sponsor's address and then the channel accounts'. Callers must not change it.
func (s *Sponsor) Signers() []string { return s.keys.Load().addresses }
