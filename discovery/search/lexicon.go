package search

import (
	"slices"
	"strings"
)

// A posting packs a document's id above a term's impact (its BM25F weight in that document),
// so postings sort by id.
type posting uint32

const (
	impactBits = 8
	maxImpact  = 1<<impactBits - 1
)

func (p posting) id() uint32      { return uint32(p >> impactBits) }
func (p posting) impact() float32 { return float32(p&maxImpact) / maxImpact }

// A lexicon holds the catalog's words and their stems in one table, since most
// words are their own stem. An entry is removed when no document uses it.
type lexicon struct {
	numbers map[string]uint32
	entries []entry
	free    []uint32
}

type entry struct {
	text     string
	postings []posting // if text is a stem: the documents that have a word with this stem
	stem     uint32    // if text is a word: the number of its stem
	uses     uint32    // if text is a word: how many documents have it
}

// use counts a word for one more document.
func (l *lexicon) use(word uint32) {
	if l.entries[word].uses == 0 {
		stem := l.intern(stem(l.entries[word].text))
		l.entries[word].stem = stem
	}
	l.entries[word].uses++
}

func (l *lexicon) intern(text string) uint32 {
	if number, ok := l.numbers[text]; ok {
		return number
	}
	number := uint32(len(l.entries))
	if last := len(l.free) - 1; last >= 0 {
		number, l.free = l.free[last], l.free[:last]
	} else {
		l.entries = append(l.entries, entry{})
	}
	text = strings.Clone(text) // or the word would keep its whole description alive
	l.entries[number], l.numbers[text] = entry{text: text}, number
	return number
}

func (l *lexicon) post(stem, id uint32, impact uint8) {
	e, p := &l.entries[stem], posting(id<<impactBits|uint32(impact))
	at, _ := slices.BinarySearch(e.postings, p)
	e.postings = slices.Insert(e.postings, at, p)
}

// remove undoes add for a document's words.
func (l *lexicon) remove(id uint32, words []uint32) {
	touched := slices.Clone(words)
	for _, word := range words {
		l.entries[word].uses--
		touched = append(touched, l.entries[word].stem)
		e := &l.entries[l.entries[word].stem]
		if at, _ := slices.BinarySearch(e.postings, posting(id<<impactBits)); at < len(e.postings) && e.postings[at].id() == id {
			e.postings = slices.Delete(e.postings, at, at+1)
		}
	}
	for _, number := range touched {
		if e := &l.entries[number]; e.text != "" && e.uses == 0 && len(e.postings) == 0 {
			delete(l.numbers, e.text)
			*e, l.free = entry{}, append(l.free, number)
		}
	}
}

// find returns the entry for a word or a stem, which is empty if there is none.
func (l *lexicon) find(text string) entry {
	if number, ok := l.numbers[text]; ok {
		return l.entries[number]
	}
	return entry{}
}
