package embedding

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
)

// maxPieceBytes cuts a run of letters that no language has, because merging
// takes time in the square of a piece's length.
const maxPieceBytes = 96

// pieces is GPT-2's rule for where tokens may not join, for text whose words
// are one space apart.
var pieces = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^ \pL\pN]+`)
})

// A tokenizer is a byte-level byte-pair encoder. Text can never spell a
// control token: "<s>" in a listing is three characters.
type tokenizer struct {
	start, end uint16
	bytes      [256]uint16
	merges     map[[2]uint16]merge
}

type merge struct {
	rank, token uint16
}

func readTokenizer(path string) (*tokenizer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Model struct {
			Vocabulary map[string]uint16 `json:"vocab"`
			Merges     []string          `json:"merges"`
		} `json:"model"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	if len(file.Model.Merges) == 0 {
		return nil, errors.New("it is not a byte-pair tokenizer")
	}
	var missing error
	id := func(token string) uint16 {
		id, ok := file.Model.Vocabulary[token]
		if !ok {
			missing = fmt.Errorf("the vocabulary lacks %q", token)
		}
		return id
	}
	t := &tokenizer{start: id("<s>"), end: id("</s>"), merges: make(map[[2]uint16]merge, len(file.Model.Merges))}
	for b, symbol := range ByteSymbols() {
		t.bytes[b] = id(symbol)
	}
	for rank, pair := range file.Model.Merges {
		left, right, _ := strings.Cut(pair, " ")
		t.merges[[2]uint16{id(left), id(right)}] = merge{rank: uint16(rank), token: id(left + right)}
	}
	return t, missing
}

// ByteSymbols returns how a vocabulary spells each byte: visible Latin-1
// characters as themselves, and the rest as the characters from U+0100 on.
func ByteSymbols() (symbols [256]string) {
	substitute := rune(0x100)
	for b := range rune(len(symbols)) {
		if b <= ' ' || (b >= 0x7f && b <= 0xa0) || b == 0xad {
			symbols[b] = string(substitute)
			substitute++
		} else {
			symbols[b] = string(b)
		}
	}
	return symbols
}

// encode returns at most limit tokens, counting the two that enclose the text.
func (t *tokenizer) encode(text string, limit int) []int {
	tokens := []int{int(t.start)}
	for _, piece := range pieces().FindAllString(text, limit) {
		for piece != "" && len(tokens) < limit {
			cut := min(len(piece), maxPieceBytes)
			for _, token := range t.merge(piece[:cut]) {
				tokens = append(tokens, int(token))
			}
			piece = piece[cut:]
		}
	}
	return append(tokens[:min(len(tokens), limit-1)], int(t.end))
}

// merge joins a piece's bytes into tokens, always taking the earliest merge that applies.
func (t *tokenizer) merge(piece string) []uint16 {
	tokens := make([]uint16, len(piece))
	for i := range tokens {
		tokens[i] = t.bytes[piece[i]]
	}
	for {
		at, best := -1, merge{}
		for i := range len(tokens) - 1 {
			if next, ok := t.merges[[2]uint16(tokens[i:])]; ok && (at < 0 || next.rank < best.rank) {
				at, best = i, next
			}
		}
		if at < 0 {
			return tokens
		}
		tokens = slices.Replace(tokens, at, at+2, best.token)
	}
}
