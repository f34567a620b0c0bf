// Package embedding turns text into vectors whose cosine says how close two
// texts are in meaning.
//
// It runs one small RoBERTa encoder inside the process, in 8-bit arithmetic and
// without cgo. A text's vector is the same, byte for byte, on every machine.
package embedding

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// The files of a model's folder, as Hugging Face names them.
const (
	WeightsFile   = "model.safetensors"
	TokenizerFile = "tokenizer.json"
)

const (
	// MaxTokens is how much of a text is read: about 90 English words.
	MaxTokens = 128

	// maxTextBytes bounds the work spent on text that lies past MaxTokens.
	maxTextBytes = 16 * MaxTokens

	// arithmetic is part of a model's ID. Raise it with any change to the
	// vectors that the same files give, so that stored ones are made again.
	arithmetic = "2"
)

// A Model embeds text. It is safe for concurrent use, and each call uses one core.
type Model struct {
	id         string
	weights    *os.File
	tokenizer  *tokenizer
	encoder    *encoder
	workspaces sync.Pool
}

// Open reads the model in dir, whichever it is; version must change whenever its files do.
// The service uses Load, which accepts only the model that ranking is tuned for.
func Open(dir, version string) (*Model, error) {
	tokenizer, err := readTokenizer(filepath.Join(dir, TokenizerFile))
	if err != nil {
		return nil, fmt.Errorf("read %s in %s: %w", TokenizerFile, dir, err)
	}
	weights, err := os.Open(filepath.Join(dir, WeightsFile))
	if err != nil {
		return nil, err
	}
	encoder, err := readEncoder(weights)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read %s in %s: %w", WeightsFile, dir, err), weights.Close())
	}
	model := &Model{
		id:        version + "-" + arithmetic,
		weights:   weights,
		tokenizer: tokenizer,
		encoder:   encoder,
	}
	model.workspaces.New = func() any { return new(workspace) }
	return model, nil
}

// ID names the vectors that this model makes. Those made under another ID are stale.
func (m *Model) ID() string { return m.id }

// Close releases the weights file.
func (m *Model) Close() error { return m.weights.Close() }

// Embed returns the vector of a query or a document. It fails only if the
// weights file can no longer be read.
func (m *Model) Embed(text string) (Vector, error) {
	space, _ := m.workspaces.Get().(*workspace)
	defer m.workspaces.Put(space)
	values, err := m.encoder.encode(m.Tokens(text), space)
	if err != nil {
		return nil, fmt.Errorf("embed: %w", err)
	}
	return NewVector(values), nil
}

// Tokens returns the token ids that Embed reads.
func (m *Model) Tokens(text string) []int { return m.tokenizer.encode(Normalize(text), MaxTokens) }

// Normalize removes what must make no difference to a vector: case, spacing,
// invisible characters and Unicode form.
func Normalize(text string) string {
	visible := strings.Map(func(r rune) rune {
		if r == utf8.RuneError || unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, text[:min(len(text), maxTextBytes)])
	return strings.Join(strings.Fields(strings.ToLower(norm.NFKC.String(visible))), " ")
}

// Knows reports whether a lower-case word is common enough to have a token of
// its own, and so is unlikely to be a typing mistake.
func (m *Model) Knows(word string) bool {
	if word == "" || len(word) > maxPieceBytes {
		return false
	}
	capitalized := []rune(word)
	capitalized[0] = unicode.ToUpper(capitalized[0])
	return len(m.tokenizer.merge(" "+word)) == 1 || len(m.tokenizer.merge(" "+string(capitalized))) == 1
}
