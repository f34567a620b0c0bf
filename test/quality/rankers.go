package main

import (
	"context"
	"math/rand/v2"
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
	// Processor time: of embedding for the baseline, and of all the work for Souk.
	DocumentSeconds float64 `json:"documentSeconds"`
	QuerySeconds    float64 `json:"querySeconds"`
}

type answer struct {
	Ranking []uint32 `json:"ranking"`
	// WithoutRelevant is the ranking once the relevant listings are gone, and should be empty.
	WithoutRelevant []uint32 `json:"withoutRelevant"`

	confidence, confidenceWithoutRelevant float32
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

func (r *ranker) ask(index *search.Index, q question) (ranking []uint32, confidence float32) {
	text := index.Respell(q.Text, nil)
	if r.model != nil {
		text = index.Respell(q.Text, r.model.Knows)
	}
	result := index.Search(search.Query{Text: text, Vector: r.embed(text), Limit: depth, Among: q.among})
	for _, hit := range result.Hits {
		ranking = append(ranking, hit.ID)
	}
	return ranking, result.Confidence
}

// answer asks with the relevant listings in the index, and again without them.
func (r *ranker) answer(index *search.Index, s set, q question, relevant []uint32) (a answer) {
	for _, id := range relevant {
		index.Remove(id)
	}
	a.WithoutRelevant, a.confidenceWithoutRelevant = r.ask(index, q)
	r.put(index, s, relevant...)
	a.Ranking, a.confidence = r.ask(index, q)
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
		r.ask(index, q)
	}
	whole.QuerySeconds = processorSeconds() - start

	random := rand.New(rand.NewPCG(1, 2))
	for _, q := range s.questions {
		whole.Answers = append(whole.Answers, r.answer(index, s, q, q.Relevant))
		few := search.New()
		for _, id := range random.Perm(len(s.documents)) {
			if few.Len() < tinyCatalog-1 && q.grades[uint32(id)] == 0 {
				r.put(few, s, uint32(id))
			}
		}
		one := random.IntN(len(q.Relevant))
		tiny.Answers = append(tiny.Answers, r.answer(few, s, q, q.Relevant[one:one+1]))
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
