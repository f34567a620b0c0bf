package search

import (
	"cmp"
	"iter"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/blevesearch/snowballstem"
	"github.com/blevesearch/snowballstem/arabic"
	"github.com/blevesearch/snowballstem/english"
	"github.com/blevesearch/snowballstem/russian"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// maxWordBytes cuts hashes and other blobs. Their start still matches.
const maxWordBytes = 64

// stopWords are English function words and polite words such as "please".
var stopWords = sync.OnceValue(func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`a about also am an and any are as at be been being but by can could d did do does for from
	had has have he hello help her here hey hi his how i if in into is it its just like ll m may me might must my
	need of on or our over please re s shall she should so some t than that the their them then there these they
	this those to us ve very want was we were what when where which who whom why will with would you your`) {
		set[word] = true
	}
	return set
})

// unspaced scripts are written without spaces, or join particles to words.
var unspaced = []*unicode.RangeTable{
	unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul,
	unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar,
}

// words returns the words of a text that are worth matching, without case or
// accents. A camelCase word counts whole and in parts, so "YouTube" matches
// "youtube" and "getWeather" matches "weather".
func words(text string) []string {
	const bytesPerWord = 6
	found := make([]string, 0, len(text)/bytesPerWord+1)
	for run := range strings.FieldsFuncSeq(plain(text), isSeparator) {
		for !isASCII(run) {
			first, _ := utf8.DecodeRuneInString(run)
			end := strings.IndexFunc(run, func(r rune) bool { return isUnspaced(r) != isUnspaced(first) })
			if end < 0 {
				end = len(run)
			}
			if isUnspaced(first) {
				found = appendGrams(found, []rune(run[:end]))
			} else {
				found = appendWord(found, run[:end])
			}
			run = run[end:]
		}
		if run != "" {
			found = appendWord(found, run)
		}
	}
	return found
}

func appendWord(found []string, word string) []string {
	for part := range camelParts(word) {
		if len(part) < len(word) {
			found = appendForm(found, part)
		}
	}
	return appendForm(found, word)
}

func appendForm(found []string, form string) []string {
	switch form = fold(form); {
	case stopWords()[form]:
		return found
	case len(form) > maxWordBytes:
		return append(found, strings.ToValidUTF8(form[:maxWordBytes], ""))
	}
	return append(found, form)
}

// appendGrams adds every pair of adjacent characters, since there is no dictionary to split such text into words. A
// Chinese character or a Korean syllable can be a word, so it also counts alone.
func appendGrams(found []string, run []rune) []string {
	for i, r := range run {
		if len(run) == 1 || unicode.In(r, unicode.Han, unicode.Hangul) {
			found = append(found, string(r))
		}
		if i > 0 {
			found = append(found, string(run[i-1:i+1]))
		}
	}
	return found
}

// spaced turns an identifier into words: "getPDFText_v2" into "get PDF Text v2".
func spaced(identifier string) string {
	text := make([]byte, 0, maxWordBytes)
	for run := range strings.FieldsFuncSeq(identifier, isSeparator) {
		for part := range camelParts(run) {
			text = append(append(text, ' '), part...)
		}
	}
	return string(text[min(1, len(text)):])
}

func camelParts(word string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, afterUpper := 0, false
		for i, r := range word {
			upper := (r < 'a' || r > 'z') && unicode.IsUpper(r)
			if i > 0 && upper && (!afterUpper || startsWord(word[i+utf8.RuneLen(r):])) {
				if !yield(word[start:i]) {
					return
				}
				start = i
			}
			afterUpper = upper
		}
		yield(word[start:])
	}
}

// startsWord tells the T of "PDFText" from the F of "PDFs" by the two letters after it.
func startsWord(rest string) bool {
	return len(rest) >= 2 && unicode.IsLower(rune(rest[0])) && unicode.IsLower(rune(rest[1]))
}

// plain removes what people leave out or cannot see when they type: accents,
// Hebrew and Arabic vowel points, invisible characters and wide letter forms.
func plain(text string) string {
	if isASCII(text) {
		return text
	}
	return norm.NFC.String(strings.Map(func(r rune) rune {
		const firstIndic = 0x900 // from here on, marks are vowels that words need
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector) || (r < firstIndic && unicode.Is(unicode.Mn, r)) {
			return -1
		}
		return r
	}, norm.NFKD.String(text)))
}

func fold(word string) string {
	if isASCII(word) {
		return strings.ToLower(word)
	}
	return cases.Fold().String(word)
}

// stem reduces a word to what its inflections share, in the main language of its script.
func stem(word string) string {
	env := snowballstem.NewEnv(word)
	switch first, _ := utf8.DecodeRuneInString(word); {
	case isASCII(word):
		english.Stem(env)
	case unicode.Is(unicode.Cyrillic, first):
		russian.Stem(env)
	case unicode.Is(unicode.Arabic, first):
		arabic.Stem(env)
	}
	return cmp.Or(env.Current(), word)
}

// mostlyLatin reports whether an English model can make anything of a text. To
// such a model all texts in another script look alike.
func mostlyLatin(text string) bool {
	balance := 0
	for _, r := range plain(text) {
		if unicode.Is(unicode.Latin, r) {
			balance++
		} else if unicode.IsLetter(r) {
			balance--
		}
	}
	return balance > 0
}

func isSeparator(r rune) bool {
	return (r < 'a' || r > 'z') && !unicode.IsLetter(r) && !unicode.IsNumber(r) && (r < utf8.RuneSelf || !unicode.IsMark(r))
}

func isUnspaced(r rune) bool {
	const firstThai, longVowelMark = 0xe00, 'ー'
	return r >= firstThai && (r == longVowelMark || unicode.In(r, unspaced...))
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
