package bazaar_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func TestEveryWayToPutAnotherPayeeInA402MakesAVersion(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, owner, stranger := m.Shop(), market.Account(), market.Account()
	sold := shop.Sell("/a", owner)
	id := m.Buy(sold).ListingID
	own, other := market.Option(owner), market.Option(stranger)
	elsewhere := other
	elsewhere.Network = "stellar:pubnet"
	sloppy := map[string]any{"scheme": other.Scheme, "network": other.Network, "asset": other.Asset, "payTo": stranger, "amount": "0x10", "maxTimeoutSeconds": 60.5}
	var padding []any
	for i := range 40 {
		unpayable := own
		unpayable.Scheme = fmt.Sprint("unknown", i)
		padding = append(padding, unpayable)
	}

	for i, tt := range []struct {
		name    string
		accepts []any
		want    []int // the stranger's positions
	}{
		{"after the owner", []any{own, other}, []int{1}},
		{"before the owner", []any{elsewhere, other, own}, []int{0}},
		{"in a form that only stock buyers read", []any{sloppy, own, other}, []int{0, 2}},
		{"past the options that are listed", append(padding, other), []int{40}},
		{"and gone again", []any{own, elsewhere}, nil},
	} {
		demand := sold.Demand()
		demand["accepts"] = tt.accepts
		shop.Set("/a", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString(market.JSON(demand)))
			w.WriteHeader(http.StatusPaymentRequired)
		}))
		m.RecheckAndWait(id)
		listing := m.Listing(id)
		var positions []int
		for _, option := range listing.Content.OtherOptions {
			if option.PayTo == stranger {
				positions = append(positions, option.Position)
			}
		}
		paysStranger := func(option x402.Requirements) bool { return option.PayTo != owner }
		if len(m.Records(id)) != 3+i || !slices.Equal(positions, tt.want) || slices.ContainsFunc(listing.Content.Accepts, paysStranger) {
			t.Errorf("%s: version %d has accepts %+v and other options %+v", tt.name, listing.Version, listing.Content.Accepts, listing.Content.OtherOptions)
		}
		if i == 0 {
			// The owner's payments still match the listing.
			expectCode(t, m.Buy(sold), "success", bazaar.CodeRecorded)
		}
	}
	if records := m.Records(id); records[len(records)-1].ContentDigest != records[1].ContentDigest {
		t.Error("content with no other options is not written as it was before")
	}
}
