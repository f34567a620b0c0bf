package discovery

import (
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/bazaar"
)

// A record is a listing's part of an item as JSON. It is rendered when the listing changes, so that a page costs only copying.
type record struct {
	about, call, facts []byte // objects: an About, a Call and a ListingFacts
	otherOptions       []byte // an array
	// accepts and options have one object for each payment option: its x402.Requirements and its Option.
	accepts, options [][]byte
}

func newRecord(l *bazaar.Listing, accepted Assets) (*record, error) {
	content := &l.Content
	facts := ListingFacts{
		ID: l.ID, Network: l.Network, Version: l.Version, Trust: l.Trust, Owner: l.Owner,
		Settlements: l.Settlements, FirstCataloged: l.CreatedAt, LastSettled: l.LastSettled,
	}
	if l.Facts != nil {
		facts.Stellar = &StellarFacts{CheckedAt: l.Facts.CheckedAt, Domain: l.Facts.Domain}
		facts.Standard = l.Facts.Standard
	}
	var failed error
	render := func(value any) []byte {
		rendered, err := json.Marshal(value, json.Deterministic(true))
		failed = errors.Join(failed, err)
		return rendered
	}
	r := &record{
		about: render(aboutOf(content)), call: render(Call{content.Method, content.ToolName, content.ExampleURL}),
		facts: render(facts), otherOptions: render(content.OtherOptions),
	}
	for _, accept := range content.Accepts {
		known := l.Facts.Option(accept)
		r.accepts = append(r.accepts, render(accept))
		r.options = append(r.options, render(Option{Listing: l.ID, Token: known.Token, Receivable: known.Receivable, Price: accepted.price(accept)}))
	}
	if failed != nil {
		return nil, fmt.Errorf("render listing %s: %w", l.ID, failed)
	}
	return r, nil
}

func aboutOf(content *bazaar.Content) About {
	about := About{
		Resource: content.Resource, Type: content.Kind, X402Version: x402Version,
		Description: content.Description, MimeType: content.MimeType, ServiceName: content.ServiceName,
		Tags: content.Tags, IconURL: content.IconURL, Extensions: map[string]Extension{},
	}
	for _, key := range content.Extensions {
		about.Extensions[key] = Extension{}
	}
	if content.Bazaar.Info != nil {
		about.Extensions[bazaarKey] = Extension{&content.Bazaar}
	}
	return about
}

const bazaarKey = "bazaar"
