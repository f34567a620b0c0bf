// Package logformat defines what the history log commits to, for the service
// that writes it and the auditor that reads it. docs/log-format.md says the
// same for verifiers in other languages.
//
// A leaf is public for ever, so it holds no text that a seller or a buyer
// chose. All such text is content, which a leaf names only by digest: content
// can be withheld or erased and the log still verifies.
package logformat

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
)

// A Record is one version of a listing, as it becomes a leaf.
type Record struct {
	Listing string `json:"listing"`
	Network string `json:"network"`
	// Version counts from 1, without gaps.
	Version int `json:"version"`
	// Previous is the leaf hash of the version before; version 1 has none.
	Previous      Hash      `json:"previous,omitzero"`
	CreatedAt     time.Time `json:"createdAt"`
	Cause         string    `json:"cause"`
	Owner         string    `json:"owner"`
	Trust         string    `json:"trust"`
	State         string    `json:"state"`
	ContentDigest Hash      `json:"contentDigest"`
	Evidence      Evidence  `json:"evidence"`
}

// Evidence is what Souk saw that made it write a version.
type Evidence struct {
	Settlement *Settlement `json:"settlement,omitzero"`
	Origin     *Origin     `json:"origin,omitzero"`
	Domain     *Domain     `json:"domain,omitzero"`
	// Code and Reason say why a listing was quarantined, or that its owner described it.
	// Reason is a sentence of Souk's or its operator's. It can never be withheld, so it
	// must not quote a URL, a host, an error or anything else from outside.
	Code   string `json:"code,omitzero"`
	Reason string `json:"reason,omitzero"`
}

// A Settlement is a payment that anyone can look up on the network.
type Settlement struct {
	Transaction string `json:"transaction"`
	// Ledger tells a transaction that an RPC has forgotten from one that never was.
	Ledger uint32 `json:"ledger"`
	Asset  string `json:"asset"`
	PayTo  string `json:"payTo"`
	Amount string `json:"amount"`
}

// Origin is what the resource answered to an unpaid request.
type Origin struct {
	// Status is the HTTP status, or zero if nothing answered.
	Status int `json:"status,omitzero"`
	// Digest is the hash of the payment demand as received: the PAYMENT-REQUIRED header's value.
	Digest Hash `json:"digest,omitzero"`
	// PayTo holds the well-formed payees it named on the listing's network.
	PayTo []string `json:"payTo,omitempty"`
}

// Domain is what the stellar.toml of the resource's host said.
type Domain struct {
	ClaimsOwner bool `json:"claimsOwner"`
	// Digest is the hash of the file as received; it is absent if there was none.
	Digest Hash `json:"digest,omitzero"`
}

// Leaf returns the bytes to store and log, with the time in UTC to the millisecond.
func (r Record) Leaf() ([]byte, error) {
	r.CreatedAt = r.CreatedAt.UTC().Truncate(time.Millisecond)
	return Canonical(r)
}

// An Epoch is a leaf in which the operator declares a break: entries may have
// been lost, as in a restore from a backup, or the signing key was replaced.
// Every entry before it was kept.
type Epoch struct {
	// Number is 2 for the first declaration; a log starts in epoch 1.
	Number    int       `json:"epoch"`
	CreatedAt time.Time `json:"createdAt"`
	Reason    string    `json:"reason"`
}

// Leaf returns the bytes to store and log, with the time in UTC to the millisecond.
func (e Epoch) Leaf() ([]byte, error) {
	e.CreatedAt = e.CreatedAt.UTC().Truncate(time.Millisecond)
	return Canonical(e)
}

// ParseRecord reads the leaf of a version.
func ParseRecord(leaf []byte) (Record, error) {
	var r Record
	if err := json.Unmarshal(leaf, &r); err != nil {
		return Record{}, fmt.Errorf("read version record: %w", err)
	}
	return r, nil
}
