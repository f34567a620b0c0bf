package search

import (
	"cmp"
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

// stopWords are English function words and the courtesies of a request.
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
// accents. A camelCase word counts whole and in parts, so "YouTube" meets
// "youtube" and "getWeather" meets "weather".
func words(text string) []string {
	var found []string
	for run := range strings.FieldsFuncSeq(plain(text), isSeparator) {
		for run != "" {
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
	}
	return found
}

func appendWord(found []string, word string) []string {
	forms := camelParts(word)
	if len(forms) > 1 {
		forms = append(forms, word)
	}
	for _, form := range forms {
		if form = fold(form); !stopWords()[form] {
			found = append(found, strings.ToValidUTF8(form[:min(len(form), maxWordBytes)], ""))
		}
	}
	return found
}

// appendGrams stands in for a dictionary with every pair of neighbours. A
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
	var parts []string
	for run := range strings.FieldsFuncSeq(identifier, isSeparator) {
		parts = append(parts, camelParts(run)...)
	}
	return strings.Join(parts, " ")
}

func camelParts(word string) []string {
	var parts []string
	start, previous := 0, rune(0)
	for i, r := range word {
		if i > 0 && unicode.IsUpper(r) && (!unicode.IsUpper(previous) || startsWord(word[i+utf8.RuneLen(r):])) {
			parts, start = append(parts, word[start:i]), i
		}
		previous = r
	}
	return append(parts, word[start:])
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
	return !unicode.IsLetter(r) && !unicode.IsNumber(r) && (r < utf8.RuneSelf || !unicode.IsMark(r))
}

func isUnspaced(r rune) bool {
	const firstThai, longVowelMark = 0xe00, 'ー'
	return r >= firstThai && (r == longVowelMark || unicode.In(r, unspaced...))
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}
