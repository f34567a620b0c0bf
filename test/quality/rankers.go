package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"

	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
)

const (
	depth = 20
	// A tiny catalog has one of a question's relevant listings, and others drawn at random.
	tinyCatalog = 5
)

// A run is one ranker's answers to a set's questions, in order.
type run struct {
	Answers []answer `json:"answers"`
	// offTopic holds the answers to the set's off-topic queries.
	offTopic []answer
	// Processor time: of embedding for the baseline, and of all the work for Souk.
	DocumentSeconds float64 `json:"documentSeconds"`
	QuerySeconds    float64 `json:"querySeconds"`
}

type answer struct {
	Ranking []uint32 `json:"ranking"`
	// filled is the ranking with weak=true.
	filled []uint32
	// strong and right describe the top result of filled.
	strong, right bool
	// heldOut marks a query that was not used to set the bar for a strong match.
	heldOut bool
}

// A ranker asks an index as the service does. With no model it ranks by words alone.
type ranker struct {
	model   *embedding.Model
	vectors map[string]embedding.Vector
	err     error
}

func (r *ranker) embed(text string) embedding.Vector {
	if r.model != nil && r.vectors[text] == nil && r.err == nil {
		r.vectors[text], r.err = r.model.Embed(text)
	}
	return r.vectors[text]
}

func (r *ranker) put(index *search.Index, s set, ids ...uint32) {
	for _, id := range ids {
		index.Put(id, s.documents[id].Analyze())
		index.SetVector(id, r.embed(s.documents[id].Text()))
	}
}

func (r *ranker) search(index *search.Index, q question, fill bool) []search.Hit {
	var isWord func(string) bool
	if r.model != nil {
		isWord = r.model.Knows
	}
	text := index.Respell(q.Text, isWord)
	return index.Search(search.Query{Text: text, Vector: r.embed(text), IsWord: isWord, Fill: fill, Limit: depth, Among: q.among}).Hits
}

func (r *ranker) answer(index *search.Index, q question) answer {
	a := answer{heldOut: q.heldOut}
	for _, hit := range r.search(index, q, false) {
		a.Ranking = append(a.Ranking, hit.ID)
	}
	for i, hit := range r.search(index, q, true) {
		if a.filled = append(a.filled, hit.ID); i == 0 {
			a.strong, a.right = hit.Strong, slices.Contains(q.Relevant, hit.ID)
		}
	}
	return a
}

// runSouk answers every question from the whole set, and from a tiny catalog of its own.
func runSouk(s set, model *embedding.Model) (whole, tiny run, err error) {
	r, index := &ranker{model: model, vectors: map[string]embedding.Vector{}}, search.New()
	start := processorSeconds()
	for id := range s.documents {
		r.put(index, s, uint32(id))
	}
	whole.DocumentSeconds, start = processorSeconds()-start, processorSeconds()
	for _, q := range s.questions {
		r.search(index, q, false)
	}
	whole.QuerySeconds = processorSeconds() - start

	random := rand.New(rand.NewPCG(1, 2))
	tinyIndex := func(q question) *search.Index {
		few := search.New()
		if len(q.Relevant) > 0 {
			r.put(few, s, q.Relevant[random.IntN(len(q.Relevant))])
		}
		for _, id := range random.Perm(len(s.documents)) {
			if few.Len() < tinyCatalog && q.grades[uint32(id)] == 0 {
				r.put(few, s, uint32(id))
			}
		}
		return few
	}
	for _, q := range s.questions {
		whole.Answers, tiny.Answers = append(whole.Answers, r.answer(index, q)), append(tiny.Answers, r.answer(tinyIndex(q), q))
	}
	for _, q := range s.offTopic {
		whole.offTopic, tiny.offTopic = append(whole.offTopic, r.answer(index, q)), append(tiny.offTopic, r.answer(tinyIndex(q), q))
	}
	return whole, tiny, r.err
}

func processorSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// runBaseline gives baseline.py the same fields, texts and filters that Souk gets.
func runBaseline(ctx context.Context, s set) (r run, err error) {
	texts := make([]string, len(s.documents))
	for i, document := range s.documents {
		texts[i] = document.Text()
	}
	err = python(ctx, map[string]any{"documents": s.documents, "texts": texts, "queries": s.questions}, &r, "baseline.py")
	return r, err
}
