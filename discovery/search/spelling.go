package search

import (
	"regexp"
	"strings"
)

const (
	// Shorter words lie one edit from too many others.
	minRespeltLetters = 4
	maxRespeltLetters = 24
	// maxRespelt bounds the work that one query can ask for.
	maxRespelt = 8

	latinLetters    = "abcdefghijklmnopqrstuvwxyz"
	cyrillicLetters = "абвгдежзиклмнопрстуфхцчшщъыьэюяієґ"
	greekLetters    = "αβγδεζηθικλμνξοπρστυφχψω"
)

var typedWord = regexp.MustCompile(`[\pL\pM\pN]+`)

// Respell corrects typing mistakes in a query. A word that no document has in
// any form becomes the catalog's commonest word one edit away, unless isWord
// knows it. isWord may be nil. Embed and search the text that comes back.
func (ix *Index) Respell(text string, isWord func(string) bool) string {
	tried := 0
	return typedWord.ReplaceAllStringFunc(text, func(typed string) string {
		word := fold(plain(typed))
		letters, alphabet := []rune(word), alphabetOf(word)
		if len(letters) < minRespeltLetters || len(letters) > maxRespeltLetters || alphabet == "" || tried == maxRespelt ||
			stopWords()[word] || len(ix.lexicon.find(stem(word)).postings) > 0 || (isWord != nil && isWord(word)) {
			return typed
		}
		tried++
		best := entry{text: typed}
		forEachEdit(letters, alphabet, func(edited string) {
			if e := ix.lexicon.find(edited); e.uses > best.uses || (e.uses > 0 && e.uses == best.uses && e.text < best.text) {
				best = e
			}
		})
		return best.text
	})
}

func alphabetOf(word string) string {
	for _, alphabet := range []string{latinLetters, cyrillicLetters, greekLetters} {
		if strings.Trim(word, alphabet) == "" {
			return alphabet
		}
	}
	return ""
}

// forEachEdit visits the words made by dropping, swapping, adding or changing
// a letter. The first letter is rarely the wrong one, so it may only be swapped.
// In the shortest words no letter is changed or dropped: that gives another word.
func forEachEdit(letters []rune, alphabet string, visit func(string)) {
	for i := 1; i <= len(letters); i++ {
		head, tail := string(letters[:i]), string(letters[i:])
		for _, letter := range alphabet {
			visit(head + string(letter) + tail)
		}
		if i == len(letters) {
			return
		}
		rest := string(letters[i+1:])
		visit(string(letters[:i-1]) + string(letters[i]) + string(letters[i-1]) + rest)
		if len(letters) > minRespeltLetters {
			visit(head + rest)
			for _, letter := range alphabet {
				visit(head + string(letter) + rest)
			}
		}
	}
}
