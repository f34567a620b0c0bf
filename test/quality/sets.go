package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/discovery/search"
)

// A set is listings, queries, and grades that say which listings answer which
// query. A listing's number is its place in documents.
type set struct {
	name      string
	ids       []string
	documents []search.Document
	questions []question
	offTopic  []question
}

// A question is a judged query with at least one relevant listing, or an off-topic one with none.
type question struct {
	id       string
	grades   map[uint32]int
	among    search.Set
	heldOut  bool     // every second query
	Text     string   `json:"text"`    // without its constraints, as the service ranks it
	Allowed  []uint32 `json:"allowed"` // by its hard filters
	Relevant []uint32 `json:"-"`       // grade 2 or more, or 1 where there is no higher
}

type listing struct {
	ID          string   `json:"id"`
	Resource    string   `json:"resource"`
	Type        string   `json:"type"`
	ServiceName string   `json:"serviceName"`
	ToolName    string   `json:"toolName"`
	Description string   `json:"description"`
	Tags        []string `json:"tags"`
	PriceUSD    float64  `json:"priceUsd"`
	Accepts     []option `json:"accepts"`
	Bazaar      struct {
		Info   jsontext.Value `json:"info"`
		Schema jsontext.Value `json:"schema"`
	} `json:"bazaar"`
}

type option struct {
	Network string `json:"network"`
	Scheme  string `json:"scheme"`
}

type judgedQuery struct {
	ID      string `json:"id"`
	Query   string `json:"query"`
	Filters struct {
		Type        string   `json:"type"`
		Network     string   `json:"network"`
		Scheme      string   `json:"scheme"`
		MaxPriceUSD *float64 `json:"maxPriceUsd"`
	} `json:"filters"`
}

func (q judgedQuery) allows(l listing) bool {
	f := q.Filters
	meets := func(wanted, got string) bool { return wanted == "" || wanted == got }
	offered := slices.ContainsFunc(l.Accepts, func(o option) bool { return meets(f.Network, o.Network) && meets(f.Scheme, o.Scheme) })
	return meets(f.Type, l.Type) && (f.MaxPriceUSD == nil || l.PriceUSD <= *f.MaxPriceUSD) && (offered || f.Network+f.Scheme == "")
}

func readSets(dir string) ([]set, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var sets []set
	for _, entry := range entries {
		if entry.IsDir() {
			s, err := readSet(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			sets = append(sets, s)
		}
	}
	if len(sets) == 0 {
		return nil, fmt.Errorf("%s has no folder with a judged set", dir)
	}
	return sets, nil
}

func readSet(dir string) (set, error) {
	listings, err := readLines[listing](filepath.Join(dir, "listings.jsonl"))
	if err != nil {
		return set{}, err
	}
	queries, err := readLines[judgedQuery](filepath.Join(dir, "queries.jsonl"))
	if err != nil {
		return set{}, err
	}
	s := set{name: filepath.Base(dir), offTopic: offTopicFor(filepath.Base(dir))}
	for _, l := range listings {
		// As the catalog stores them. A listing with no declaration has nothing to put in order.
		_, _ = l.Bazaar.Info.Canonicalize(), l.Bazaar.Schema.Canonicalize()
		s.ids = append(s.ids, l.ID)
		s.documents = append(s.documents, search.Document{
			Name: l.ServiceName, Tool: l.ToolName, Description: l.Description, Tags: l.Tags,
			Resource: l.Resource, Schema: search.SchemaText(l.Bazaar.Info, l.Bazaar.Schema),
		})
	}
	grades, highest, err := readGrades(filepath.Join(dir, "qrels.txt"), s.ids)
	if err != nil {
		return set{}, err
	}
	for _, judged := range queries {
		q := question{id: judged.ID, grades: grades[judged.ID], Text: query.Parse(judged.Query, []string{"USDC"}).Text}
		q.among = search.NewSet(len(listings))
		for number, l := range listings {
			if judged.allows(l) {
				q.Allowed = append(q.Allowed, uint32(number))
				q.among.Add(uint32(number))
			}
			if q.grades[uint32(number)] >= min(2, highest) {
				q.Relevant = append(q.Relevant, uint32(number))
			}
		}
		if len(q.Relevant) > 0 {
			q.heldOut = len(s.questions)%2 == 1
			s.questions = append(s.questions, q)
		}
	}
	return s, nil
}

//go:embed testdata/off-topic.txt
var offTopicFile string

// offTopicFor returns the queries that a set has no answer to.
func offTopicFor(setName string) (questions []question) {
	lines := strings.Split(strings.TrimSpace(offTopicFile), "\n")
	for i, line := range slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "#") }) {
		if text, answeredBy, _ := strings.Cut(line, " | "); !slices.Contains(strings.Fields(answeredBy), setName) {
			questions = append(questions, question{Text: text, heldOut: i%2 == 1})
		}
	}
	return questions
}

func readLines[T any](path string) ([]T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var values []T
	for line := range bytes.Lines(data) {
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, len(values)+1, err)
		}
		values = append(values, value)
	}
	return values, nil
}

// readGrades reads TREC judgments, by query id and listing number.
func readGrades(path string, ids []string) (grades map[string]map[uint32]int, highest int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, err
	}
	grades = map[string]map[uint32]int{}
	for line := range bytes.Lines(data) {
		var queryID, unused, listingID string
		var grade int
		_, err := fmt.Sscan(string(line), &queryID, &unused, &listingID, &grade)
		number := slices.Index(ids, listingID)
		if err != nil || number < 0 {
			return nil, 0, fmt.Errorf("%s: %q is not a grade for one of the set's listings", path, line)
		}
		if grades[queryID] == nil {
			grades[queryID] = map[uint32]int{}
		}
		grades[queryID][uint32(number)], highest = grade, max(highest, grade)
	}
	return grades, highest, nil
}
