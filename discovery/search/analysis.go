package search

import (
	"math"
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

// A termCount is how one document uses an entry of the lexicon.
type termCount struct {
	number    uint32
	used      bool    // as a word
	repeats   int     // as a stem, in the field being read
	frequency float64 // as a stem, weighted over all the fields
}

// add puts a document's words in the lexicon. It returns what the index
// keeps of the document, and the stuffing penalty of its worst field.
func (l *lexicon) add(id uint32, a *Analysis) (r record, stuffing float64) {
	r.seller, l.counts = a.seller, l.counts[:0]
	used, read := 0, 0
	for _, p := range a.fields {
		for i := range l.counts {
			l.counts[i].repeats = 0
		}
		distinct := 0
		for _, text := range p.words {
			word := l.intern(text)
			if t := l.countOf(word); !t.used {
				t.used, used = true, used+1
				l.use(word)
			}
			stem := l.entries[word].stem
			t := l.countOf(stem)
			if t.repeats++; t.repeats == 1 {
				distinct++
			}
			if t.repeats <= maxRepeats {
				t.frequency += p.wordWeight
			}
			if read++; p.sketched && read <= maxSketched {
				r.sketch.add(l.entries[stem].sketchBit)
			}
		}
		stuffing = max(stuffing, p.stuffing(len(p.words), distinct))
	}
	r.words = make([]uint32, 0, used)
	for _, t := range l.counts {
		if t.used {
			r.words = append(r.words, t.number)
		}
		if t.frequency > 0 {
			l.post(t.number, id, uint8(math.Ceil(maxImpact*t.frequency/(t.frequency+saturation))))
		}
	}
	return r, stuffing
}

// countOf finds an entry's termCount without a map. The entry's countIndex may be left over
// from an earlier document, so it is trusted only if the termCount at that index is for this entry.
func (l *lexicon) countOf(number uint32) *termCount {
	place := &l.entries[number].countIndex
	if int(*place) >= len(l.counts) || l.counts[*place].number != number {
		*place, l.counts = uint16(len(l.counts)), append(l.counts, termCount{number: number})
	}
	return &l.counts[*place]
}
