package query

import (
	"cmp"
	"math/big"
	"strings"
)

const (
	digits   = `\d{1,3}(?:,\d{3}){1,4}(?:\.\d{1,16})?|\d{1,15}(?:[.,]\d{1,16})?|\.\d{1,16}`
	fraction = `(?:(?:a|one) )?(?:half|quarter|tenth|hundredth|thousandth)(?: of)? (?:an?|one)`
	count    = `an?|one|two|three|four|five|six|seven|eight|nine|ten|twenty|fifty`
	// The first alternative is "$0.05", the second "5¢", "2 XLM" or "half a cent".
	money = `(?:(?:us)?(?P<sign>\$) ?(?P<dollars>` + digits + `)(?: ?(?:usd|dollars?))?\b|` +
		`(?P<number>` + digits + `|\b(?:` + fraction + `|` + count + `) ) ?(?P<unit>[¢$]|[a-z][a-z0-9]{0,11}\b))`
	costing = `(?:\b(?:for|at|costs?|costing|priced(?: at)?|price) )?`
	perCall = `(?:(?: per | an? | each | ?/ ?)(?:call|request|query|use)\b| each\b)?`
	ceiling = `(?:\b(?:under|below|less than|cheaper than|at most|up to|max(?:imum)?(?: price)?(?: of)?|` +
		`budget(?: of)?|(?:no|not) more than|not (?:over|above))\b:?|<=?|≤)`
)

var (
	pricePhrase = phrases(
		negation+costing+ceiling+` ?`+money+perCall,
		costing+`(?:^| )`+money+perCall+` (?:or (?:less|under|below|cheaper)|at most|max)\b`+perCall,
	)
	bareCeiling = compile(ceiling + ` ?[€£¥]?(?:` + digits + `)|(?:` + digits + `) or (?:less|under|below|cheaper)\b`)
	// A field that asks for a price holds one amount, with or without its currency.
	moneyField  = compile(`^` + money + `$`)
	numberField = compile(`^(?:` + digits + `)$`)
	// magnitude follows a number that is not the whole amount, as in "$5 million".
	magnitude = compile(`^(?:[.,]\d| ?(?:k|m|bn|thousand|million|billion|trillion)\b)`)
	thousands = compile(`^[1-9]\d{0,2}(?:,\d{3})+(?:\.|$)`)

	numberWords = map[string]string{
		"a": "1", "an": "1", "one": "1", "two": "2", "three": "3", "four": "4", "five": "5", "six": "6",
		"seven": "7", "eight": "8", "nine": "9", "ten": "10", "twenty": "20", "fifty": "50",
		"half": "1/2", "quarter": "1/4", "tenth": "1/10", "hundredth": "1/100", "thousandth": "1/1000", "of": "1",
	}
)

// ParsePrice reads an amount as a person types it into a field: ".01", "0,01", "$0.01", "1¢" or "2 XLM".
// A bare number is of the given asset. It returns nil if the text is no amount.
func ParsePrice(text, asset string, symbols []string) *Price {
	if numberField().MatchString(text) {
		return &Price{Amount: readNumber(text), Asset: asset}
	}
	spans := moneyField().FindStringSubmatchIndex(text)
	if spans == nil {
		return nil
	}
	p := parser{symbols: symbols}
	return p.readPrice(match{moneyField(), text, spans})
}

// price removes the price ceilings and returns the lowest. One in another
// currency than the rest cannot be compared with them, and stays text.
func (p *parser) price() *Price {
	var lowest *Price
	p.text = remove(p.text, pricePhrase, func(m match) bool {
		price := p.readPrice(m)
		if price == nil || lowest != nil && lowest.Asset != price.Asset {
			return false
		}
		if lowest == nil || price.Amount.Cmp(lowest.Amount) < 0 {
			lowest = price
		}
		return true
	})
	return lowest
}

func (p *parser) readPrice(m match) *Price {
	if m.group("not") != "" || magnitude().MatchString(m.after()) {
		return nil
	}
	amount := readNumber(m.group("dollars") + m.group("number"))
	if amount == nil {
		return nil
	}
	switch unit := m.group("sign") + m.group("unit"); unit {
	case "$", "usd", "dollar", "dollars":
		return &Price{Amount: amount}
	case "¢", "cent", "cents", "penny", "pennies":
		return &Price{Amount: amount.Quo(amount, big.NewRat(100, 1))}
	default:
		if asset := p.readAsset(unit, false); asset != "" {
			return &Price{Amount: amount, Asset: asset}
		}
		return nil
	}
}

// readNumber reads digits, or words whose values multiply: "a tenth of a".
func readNumber(text string) *big.Rat {
	if thousands().MatchString(text) {
		text = strings.ReplaceAll(text, ",", "")
	}
	product := big.NewRat(1, 1)
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", ".")) {
		factor, ok := new(big.Rat).SetString(cmp.Or(numberWords[word], word))
		if !ok {
			return nil
		}
		product.Mul(product, factor)
	}
	return product
}

// Number gives the amount in decimal, as "0.02".
func (p *Price) Number() string {
	places, _ := p.Amount.FloatPrec()
	return p.Amount.FloatString(places)
}

// String gives the price as "0.02 USD" or "2 XLM", and nil as nothing.
func (p *Price) String() string {
	if p == nil {
		return ""
	}
	return p.Number() + " " + cmp.Or(p.Asset, "USD")
}
