package landing

import (
	"context"
	"maps"
	"slices"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// sweepLimit is several full ledgers.
	sweepLimit = 2000
	// sweepTimeout is short, since a sweep only saves work, and slower proofs wait behind it.
	sweepTimeout = 2 * time.Second
	// A node takes 5 filters, each with 5 contracts and 5 topic patterns.
	filterSize = 5
)

// A Sweep is the transfer events of some ledgers. It can prove a landing and
// never an absence: the page may be full, or the node may serve no events.
type Sweep struct {
	After, Through uint32
	byHash         map[string][]protocol.EventInfo
}

// Sweep reads, in one call, the events since a ledger that may be any of these
// transfers. If no ledger has closed since, it is empty and as cheap as a poll.
func (f *Finder) Sweep(ctx context.Context, after uint32, transfers []stellar.Transfer) (Sweep, error) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	// A node refuses a start that it has not reached, but takes the end of its last ledger as a cursor.
	end := protocol.MaxCursor
	end.Ledger = after
	page, err := f.rpc.AtLeast(after).Events(ctx, stellarrpc.EventQuery{Cursor: end.String(), Limit: sweepLimit, Filters: transferFilters(transfers)})
	if err != nil {
		return Sweep{}, err
	}
	sweep := Sweep{after, page.LatestLedger, make(map[string][]protocol.EventInfo, len(page.Events))}
	for _, info := range page.Events {
		sweep.byHash[info.TransactionHash] = append(sweep.byHash[info.TransactionHash], info)
	}
	return sweep, nil
}

// Judge returns what the sweep proves of a, given the hash of a transaction that
// the caller built around it. That hash commits to the authorization, so a
// transfer event under it is the whole proof.
func (s Sweep) Judge(a Authorization, hash string) Outcome {
	for _, info := range s.byHash[hash] {
		made, ok := TransferIn(DecodeEvent(info))
		position, err := protocol.ParseCursor(info.ID)
		if ok && err == nil && uint32(info.Ledger) > a.Since && SameTransfer(made, a.Transfer) {
			return Outcome{Status: Landed, Hash: hash, Ledger: uint32(info.Ledger), Transfers: []int{int(position.Event)}}
		}
	}
	return Outcome{}
}

// transferFilters selects the transfers' assets and, while they are few enough to
// name, their recipients, which leaves out everyone else's transfers.
func transferFilters(transfers []stellar.Transfer) []stellarrpc.EventFilter {
	assets, recipients := map[stellar.Address]bool{}, map[stellar.Address]bool{}
	for _, t := range transfers {
		assets[t.Asset], recipients[t.To.Base()] = true, true
	}
	var contracts []string
	if len(assets) <= filterSize {
		for asset := range assets {
			contracts = append(contracts, asset.String())
		}
	}
	transfer := topic(stellar.SymbolVal("transfer"))
	if len(recipients) > filterSize*filterSize {
		return []stellarrpc.EventFilter{{ContractIDs: contracts, Topics: [][]string{{transfer, "**"}}}}
	}
	var filters []stellarrpc.EventFilter
	for some := range slices.Chunk(slices.Collect(maps.Keys(recipients)), filterSize) {
		filter := stellarrpc.EventFilter{ContractIDs: contracts}
		for _, recipient := range some {
			filter.Topics = append(filter.Topics, []string{transfer, "*", topic(recipient.ScVal()), "**"})
		}
		filters = append(filters, filter)
	}
	return filters
}

func topic(value xdr.ScVal) string {
	encoded, _ := xdr.MarshalBase64(value) // A symbol or an address always encodes.
	return encoded
}
