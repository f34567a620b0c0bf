// Package query finds the constraints in a search query's words.
//
// A constraint hides listings, so only a phrase that plainly states one
// counts: "on testnet" does, while "testnet faucet" stays text.
package query

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A Query is a search query taken apart. An empty field constrains nothing.
type Query struct {
	Text     string // the words that state no constraint
	Network  string
	Type     string
	Asset    string // a symbol, spelled as it was given to Parse
	MaxPrice *Price
	// NoCurrency is a phrase in Text, such as "under 0.01", that would be a price limit if it named a known currency.
	NoCurrency string
}

// A Price is an amount of an asset, or of US dollars when Asset is empty.
type Price struct {
	Amount *big.Rat
	Asset  string
}

// Parse takes the constraints out of text. Only the given symbols name assets.
func Parse(text string, symbols []string) Query {
	p := parser{text: strings.Join(strings.Fields(text), " "), symbols: symbols}
	whole := p.text
	var q Query
	// The patterns are slow, so each runs only if the query has a word that it needs.
	lower := strings.ToLower(whole)
	mentions := func(cues ...string) bool {
		return slices.ContainsFunc(cues, func(cue string) bool { return strings.Contains(lower, strings.ToLower(cue)) })
	}
	if mentions("$", "¢", "usd", "dollar", "cent", "penn") || mentions(symbols...) {
		q.MaxPrice = p.price()
	}
	if q.MaxPrice == nil && strings.ContainsAny(whole, "0123456789") {
		q.NoCurrency = bareCeiling().FindString(whole)
	}
	if mentions("net") {
		q.Network = p.choose(networkPhrase, networks.read)
	}
	if mentions("mcp", "rest", "http") {
		q.Type = p.choose(typePhrase, types.read)
	}
	if mentions(symbols...) {
		q.Asset = p.choose(assetPhrase, p.readAsset)
	}
	if q.Asset == "" && q.MaxPrice != nil {
		q.Asset = q.MaxPrice.Asset
	}
	q.Text = p.text
	if p.text != whole {
		q.Text = tidy(p.text)
		if filler().MatchString(q.Text) {
			q.Text = ""
		}
	}
	return q
}

const (
	negation = `(?P<not>\b(?:not|no|never|non|without|except|excluding|isn['’]t|doesn['’]t|don['’]t)[ -])?`
	network  = `(?:the )?(?:stellar(?:['’]s)?[ :])?(?P<name>test ?net|main ?net|pubnet|(?:public|test) network)\b`
	symbol   = `(?P<name>[a-z0-9]{1,12})\b`
	// A trailing tag, as in "weather, testnet", ends at a comma or with the query.
	tagEnd = ` ?(?P<keep>,|[.!?]?$)`
)

var (
	networkPhrase = phrases(
		negation+`\b(?:only )?(?:on|only) `+network+`(?: network)?(?: only\b)?`,
		negation+`\b`+network+`[ -]only\b`,
		`, ?`+negation+network+tagEnd,
	)
	typePhrase = phrases(
		negation+`\b(?:(?:as|via|over|through) )?(?:an? )?(?P<name>mcp) (?:tool|server)s?\b(?: only\b)?`,
		negation+`\b(?:(?:as|via|over|through) )?(?:an? )?(?P<name>rest|restful|http) (?:api|endpoint)s?\b(?: only\b)?`,
		negation+`\b(?:via|over) (?P<name>mcp|https?|rest)(?P<keep>[ ,.!?]|$)`,
		negation+`\b(?P<name>mcp|http)[ -]only\b`,
		`, ?`+negation+`(?P<name>mcp|http|rest)`+tagEnd,
	)
	assetPhrase = phrases(
		negation+`\b(?:(?:paid|pay|paying|payable|priced|billed) (?:in|with)|takes?|taking|accepts?|accepting) `+symbol+`(?: only\b)?`,
		`, ?`+symbol+tagEnd,
	)
	// alternative is what follows a phrase that offers a choice and so rules nothing out.
	alternative = compile(`^ ?(?:or|and|/) ?(?:on |in |over |an? )?([a-z0-9]+)`)
	// filler is text that asks for everything, as in "show me all apis on testnet".
	filler = compile(`^(?:\b(?:show|list|find|give|me|i|need|want|what|what's|which|is|are|there|do|you|have|` +
		`all|any|the|an?|only|anything|everything|something|apis?|services?|tools?|resources?|endpoints?|listings?)\b[ ,]*)+$`)
	// leftover is a query's end that only made sense beside a removed phrase.
	leftover = compile(`^(?:[ ,;.]|(?:and|but|for|that|to)\b)+|(?:[ ,;.!?]|\b(?:and|but|for|that|which|is|are|with|available))+$`)
)

// A pattern ignores case, and is compiled when a query first needs it.
type pattern func() *regexp.Regexp

func compile(expression string) pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)` + expression) })
}

func phrases(expressions ...string) (patterns []pattern) {
	for _, expression := range expressions {
		patterns = append(patterns, compile(expression))
	}
	return patterns
}

type parser struct {
	text    string
	symbols []string
}

// A match is one phrase found in the text.
type match struct {
	pattern *regexp.Regexp
	text    string
	spans   []int
}

func (m match) group(name string) string {
	i := m.pattern.SubexpIndex(name)
	if i < 0 || m.spans[2*i] < 0 {
		return ""
	}
	return strings.ToLower(m.text[m.spans[2*i]:m.spans[2*i+1]])
}

func (m match) after() string { return m.text[m.spans[1]-len(m.group("keep")):] }

// withinName reports whether the phrase starts inside a name, as in "the github-mcp server".
func (m match) withinName() bool {
	start := m.spans[0]
	return start > 0 && strings.IndexByte("-_/", m.text[start-1]) >= 0
}

// remove cuts out of text each phrase that take accepts.
func remove(text string, patterns []pattern, take func(match) bool) string {
	for _, phrase := range patterns {
		for _, spans := range slices.Backward(phrase().FindAllStringSubmatchIndex(text, -1)) {
			// Blanking a phrase in place keeps the other spans valid.
			if m := (match{phrase(), text, spans}); !m.withinName() && take(m) {
				text = text[:spans[0]] + strings.Repeat(" ", len(text)-spans[0]-len(m.after())) + m.after()
			}
		}
		text = strings.TrimRight(text, " ")
	}
	return text
}

// choose returns the one value that the phrases ask for, and removes them.
// Phrases that disagree, or offer a choice, constrain nothing and stay text.
func (p *parser) choose(patterns []pattern, read func(name string, negated bool) string) string {
	var values []string
	rest := remove(p.text, patterns, func(m match) bool {
		value := read(m.group("name"), m.group("not") != "")
		if value == "" {
			return false
		}
		values = append(values, value)
		if other := alternative().FindStringSubmatch(m.after()); other != nil {
			if second := read(strings.ToLower(other[1]), false); second != "" {
				values = append(values, second)
			}
		}
		return true
	})
	if len(slices.Compact(values)) != 1 {
		return ""
	}
	p.text = rest
	return values[0]
}

// A pair is a filter with two values, so that negating one selects the other.
type pair [2]struct {
	value string
	names []string
}

var (
	networks = pair{{"stellar:testnet", []string{"testnet", "testnetwork"}}, {"stellar:pubnet", []string{"mainnet", "pubnet", "publicnetwork"}}}
	types    = pair{{"mcp", []string{"mcp"}}, {"http", []string{"http", "https", "rest", "restful"}}}
)

func (p pair) read(name string, negated bool) string {
	for i, choice := range p {
		if slices.Contains(choice.names, strings.ReplaceAll(name, " ", "")) {
			if negated {
				return p[1-i].value
			}
			return choice.value
		}
	}
	return ""
}

func (p *parser) readAsset(name string, negated bool) string {
	i := slices.IndexFunc(p.symbols, func(symbol string) bool { return strings.EqualFold(symbol, name) })
	if i < 0 || negated {
		return ""
	}
	return p.symbols[i]
}

func tidy(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	return leftover().ReplaceAllString(strings.ReplaceAll(text, " ,", ","), "")
}
