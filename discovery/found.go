package discovery

import (
	"cmp"
	"sort"
)

// A Found is a page of search results.
type Found struct {
	X402Version    int              `json:"x402Version"`
	Resources      []Item           `json:"resources"`
	PartialResults bool             `json:"partialResults"`
	Pagination     SearchPagination `json:"pagination"`
	Souk           SearchFacts      `json:"souk"`
}

// StrongCount is the number of strong results. The weak ones follow them.
func (f Found) StrongCount() int {
	return sort.Search(len(f.Resources), func(i int) bool { return f.Resources[i].Souk.Match == Weak })
}

// SearchPagination holds the number of results on a page, and the cursor of the next page if there is one.
type SearchPagination struct {
	Limit  int     `json:"limit"`
	Cursor *string `json:"cursor"`
}

// SearchFacts are what Souk adds to a page of results.
type SearchFacts struct {
	Method Method `json:"method"`
	// Recognised lists the constraints that were read from the query's words.
	Recognised []string `json:"recognised"`
	// Ignored lists the constraints in the query's words that filter nothing.
	Ignored []Ignored `json:"ignored,omitempty"`
	// Truncated marks the last page of a ranking that was cut while more resources fit.
	Truncated bool `json:"truncated,omitzero"`
	// Revision grows with each new version of a listing. Replicas that are up to date agree on it.
	Revision int64 `json:"revision"`
	// Degraded says why results were ranked without the embedding model.
	Degraded Degradation `json:"degraded,omitzero"`
}

// An Ignored is a constraint in a query's words that was not applied.
type Ignored struct {
	Filter string `json:"filter"`
	// Value is written as in Recognised. With NoCurrency it is the query's own phrase.
	Value  string       `json:"value"`
	Reason IgnoreReason `json:"reason"`
}

// An IgnoreReason says why a constraint was not applied.
type IgnoreReason string

// The reasons: a parameter sets the same filter to something else, or a limit names no known currency.
const (
	Overridden IgnoreReason = "overridden"
	NoCurrency IgnoreReason = "no_currency"
)

// A Match says how sure a search is that a result fits.
type Match string

// A strong match is likely to be what was asked for. A weak one is only the nearest that the catalog has.
const (
	Strong Match = "strong"
	Weak   Match = "weak"
)

// WeakNotice introduces weak results to a person or an agent. afterStrong says whether any strong result came before them.
func WeakNotice(afterStrong bool) string {
	if afterStrong {
		return "Weak matches, which may be unrelated."
	}
	return "There is no close match. These results are the nearest, and may be unrelated. Queries work best in English."
}

// A Method is a way to order results.
type Method string

// The methods: by meaning and words, by words alone, and by trust and age when a query has only constraints.
const (
	Hybrid     Method = "hybrid"
	Lexical    Method = "lexical"
	FilterOnly Method = "filter"
)

// A Degradation is a reason to rank without the embedding model.
type Degradation string

// The reasons. Under Indexing the model is used, but many listings have no vector yet.
const (
	EmbeddingsOff    Degradation = "embeddings_off"
	ModelLoading     Degradation = "model_loading"
	ModelUnavailable Degradation = "model_unavailable"
	Indexing         Degradation = "indexing"
	Overloaded       Degradation = "overloaded"
)

var explanations = map[Degradation]string{
	EmbeddingsOff:    "this service searches by words alone",
	ModelLoading:     "the service searches by words alone until its model has loaded",
	ModelUnavailable: "the service could not load its model, so it searches by words alone",
	Indexing:         "some listings are so new that only their words find them",
	Overloaded:       "the service is busy, so it searched by words alone",
}

// Explain says to a person, as a clause, why results may be missing.
func (d Degradation) Explain() string { return cmp.Or(explanations[d], string(d)) }
