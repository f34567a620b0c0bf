package discovery

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/s2"

	"github.com/souk402/souk/bazaar"
)

// A record is a listing's part of an item, rendered once so that a page costs
// only copying. It is compressed lines of JSON: the About, the Call, the
// ListingFacts, the array of other options, and then each payment option followed by its Option.
type record []byte

type recordLines [][]byte

func (l recordLines) about() []byte       { return l[0] }
func (l recordLines) call() []byte        { return l[1] }
func (l recordLines) facts() []byte       { return l[2] }
func (l recordLines) others() []byte      { return l[3] }
func (l recordLines) accept(i int) []byte { return l[4+2*i] }
func (l recordLines) option(i int) []byte { return l[5+2*i] }

// boilerplate is the text that most records share, which is about half of one.
var boilerplate = sync.OnceValue(func() *s2.Dict { return s2.MakeDict([]byte(commonText), []byte(`{"resource":"`)) })

const commonText = `{"resource":"https://api.","type":"mcp","x402Version":2,"description":"` +
	`","mimeType":"application/json","serviceName":"","tags":["","iconUrl":"https://","payment-identifier":{}` +
	`"extensions":{"bazaar":{"info":{"input":{"body":{},"bodyType":"json","method":"POST","type":"http"},` +
	`"inputSchema":{"toolName":"","transport":"streamable-http","pathParams":{"routeTemplate":"/` +
	`{"input":{"method":"GET","queryParams":{},"type":"http"},"output":{"example":{},"type":"json"}},` +
	`"schema":{"$schema":"https://json-schema.org/draft/2020-12/schema","properties":{"input":{"additionalProperties":false,` +
	`"properties":{"body":{"properties":{"bodyType":{"enum":["json","form-data","text"],"type":"string"},` +
	`"method":{"enum":["POST","PUT","PATCH"],"type":"string"},"method":{"enum":["GET","HEAD","DELETE"],"type":"string"},` +
	`"queryParams":{"properties":{"description":"","type":"number"},"type":"boolean"},"type":"array"},"type":"object"},` +
	`"type":{"const":"http","type":"string"}},"required":["type","method","bodyType","body"],"type":"object"},` +
	`"output":{"properties":{"example":{"type":"object"},"type":{"type":"string"}},"required":["type"],"type":"object"}},` +
	`"required":["input"],"type":"object"}}}}` + "\n" + `{"method":"GET"}` + "\n" +
	`{"id":"","network":"stellar:pubnet","version":2,"trust":"origin_verified","owner":"G","trust":"domain_verified"` +
	`","settlements":1,"firstCataloged":"20Z","lastSettled":"20Z","stellar":{"checkedAt":"20Z","domain":{"host":"","claimsOwner":false}}}` + "\n[]\n" +
	`{"scheme":"exact","network":"stellar:testnet","asset":"CBIELTK6YBZJU5UP2WWQEUCYKLPU6AUNZ2BQ4WWFEIE3USCIHMXQDAMA","payTo":"G` +
	`{"scheme":"exact","network":"stellar:pubnet","asset":"CCW67TSZV3SSS2HXMBQ5JFGCKJNXKZM7UQUWUZPUTHXSTZLEO7SJMI75","payTo":"G` +
	`","amount":"10000","maxTimeoutSeconds":300,"extra":{"areFeesSponsored":true}}` + "\n" +
	`{"listing":"","symbol":"USDC","name":"USDC:G","decimals":7,"receivable":true,"price":"0.01 USDC"}`

func newRecord(l *bazaar.Listing, accepted Assets) (record, error) {
	content := &l.Content
	facts := ListingFacts{
		ID: l.ID, Network: l.Network, Version: l.Version, Trust: l.Trust, Owner: l.Owner,
		Settlements: l.Settlements, FirstCataloged: l.CreatedAt, LastSettled: l.LastSettled,
	}
	if l.Facts != nil {
		facts.Stellar = &StellarFacts{CheckedAt: l.Facts.CheckedAt, Domain: l.Facts.Domain}
		facts.Standard = l.Facts.Standard
	}
	lines := []any{aboutOf(content), Call{content.Method, content.ToolName, content.ExampleURL}, facts, content.OtherOptions}
	for _, accept := range content.Accepts {
		known := l.Facts.Option(accept)
		lines = append(lines, accept, Option{Listing: l.ID, Token: known.Token, Receivable: known.Receivable, Price: accepted.price(accept)})
	}
	p, _ := packers.Get().(*packer)
	defer packers.Put(p)
	record, err := p.pack(lines)
	if err != nil {
		return nil, fmt.Errorf("render listing %s: %w", l.ID, err)
	}
	return record, nil
}

// A packer makes records, and reuses its memory from one to the next.
type packer struct {
	encoder jsontext.Encoder
	text    bytes.Buffer
	packed  []byte
}

var packers = sync.Pool{New: func() any { return new(packer) }}

func (p *packer) pack(lines []any) (record, error) {
	p.text.Reset()
	// The catalog has refused duplicate names, and looking for them again is slow.
	p.encoder.Reset(&p.text, json.Deterministic(true), jsontext.AllowDuplicateNames(true))
	for _, line := range lines {
		if err := json.MarshalEncode(&p.encoder, line); err != nil {
			return nil, err
		}
	}
	p.packed = boilerplate().Encode(p.packed[:cap(p.packed)], p.text.Bytes())
	return bytes.Clone(p.packed), nil
}

func aboutOf(content *bazaar.Content) About {
	about := About{
		Resource: content.Resource, Type: content.Kind, X402Version: x402Version,
		Description: content.Description, MimeType: content.MimeType, ServiceName: content.ServiceName,
		Tags: content.Tags, IconURL: content.IconURL, Extensions: map[string]Extension{},
	}
	for _, key := range content.Extensions {
		about.Extensions[key] = Extension{}
	}
	if content.Bazaar.Info != nil {
		about.Extensions[bazaarKey] = Extension{&content.Bazaar}
	}
	return about
}

const bazaarKey = "bazaar"

// An unpacker opens records, and reuses its memory from one to the next.
type unpacker struct {
	text  []byte
	lines recordLines
}

// open returns a record's lines, which are good until the next call.
func (u *unpacker) open(r record) recordLines {
	var err error
	if u.text, err = boilerplate().Decode(u.text[:cap(u.text)], r); err != nil {
		panic(fmt.Errorf("a record made by this process does not decompress: %w", err))
	}
	u.lines = u.lines[:0]
	for line := range bytes.Lines(u.text) {
		u.lines = append(u.lines, line[:len(line)-1])
	}
	return u.lines
}
