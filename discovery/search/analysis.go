package search

import (
	"math"
	"slices"
	"strings"
)

// A field is a part of a document, as BM25F weighs it. Typical lengths are
// fixed, not averaged over the catalog, so the weight of a word in a document never changes
// and no seller can shift another's.
type field struct {
	weight        float64
	typicalLength float64
	maxLength     int
	variety       float64 // an honest field of n words has at least n^variety distinct ones
	sketched      bool    // it is compared to find near-copies
}

var (
	nameField        = field{weight: 1.5, typicalLength: 4, maxLength: 32, variety: 0.6, sketched: true}
	tagsField        = field{weight: 1, typicalLength: 5, maxLength: 32, variety: 0.6, sketched: true}
	descriptionField = field{weight: 1, typicalLength: 16, maxLength: 256, variety: 0.83, sketched: true}
	schemaField      = field{weight: 0.5, typicalLength: 16, maxLength: 96, variety: 0.5}
	hostField        = field{weight: 0.3, typicalLength: 4, maxLength: 8}
)

const (
	saturation = 1.2 // BM25's k1
	lengthBias = 0.6 // BM25's b

	// maxRepeats is how often a word counts in one field. More earns nothing.
	maxRepeats    = 2
	maxFieldBytes = 4096
)

// An Analysis is a document taken apart into words. That is most of the work
// of indexing it, and needs no index.
type Analysis struct {
	seller seller
	fields [5]fieldWords
}

// A fieldWords is the words of one field of a document.
type fieldWords struct {
	*field
	words      []string
	wordWeight float64
}

// Analyze makes the document ready for Put.
func (d Document) Analyze() *Analysis {
	address := d.address()
	return &Analysis{seller: sellerOf(d.Owner, address), fields: [...]fieldWords{
		nameField.read(d.Name + " " + d.Tool),
		tagsField.read(strings.Join(d.Tags, " ")),
		descriptionField.read(d.Description),
		schemaField.read(address.Path + " " + d.Schema),
		hostField.read(address.Hostname()),
	}}
}

func (f *field) read(text string) fieldWords {
	words := words(text[:min(len(text), maxFieldBytes)])
	return fieldWords{
		field: f, words: words[:min(len(words), f.maxLength)],
		wordWeight: f.weight / (1 - lengthBias + lengthBias*float64(len(words))/f.typicalLength),
	}
}

// add puts a document's words in the lexicon. It returns what the index
// keeps of the document, and the stuffing penalty of its worst field.
func (l *lexicon) add(id uint32, a *Analysis) (r record, stuffing float64) {
	r.seller = a.seller
	frequencies, read := map[uint32]float64{}, 0 // by stem, weighted over all the fields
	for _, f := range a.fields {
		repeats := map[uint32]int{}
		for _, text := range f.words {
			word := l.intern(text)
			if !slices.Contains(r.words, word) {
				r.words = append(r.words, word)
				l.use(word)
			}
			stem := l.entries[word].stem
			if repeats[stem]++; repeats[stem] <= maxRepeats {
				frequencies[stem] += f.wordWeight
			}
			if read++; f.sketched && read <= maxSketched {
				r.sketch.add(l.entries[stem].text)
			}
		}
		stuffing = max(stuffing, f.stuffing(len(f.words), len(repeats)))
	}
	for stem, frequency := range frequencies {
		l.post(stem, id, uint8(math.Ceil(maxImpact*frequency/(frequency+saturation))))
	}
	return r, stuffing
}
