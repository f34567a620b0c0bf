package rules

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The parts of the rules that are compared with the stock packages' recorded answers.
var (
	ValidTemplate   = validTemplate
	TemplateMatches = templateMatches
)

func StructureOK(info jsontext.Value) bool {
	_, _, p := readExtension(append(append([]byte(`{"schema":{},"info":`), info...), '}'))
	return p == nil
}

func Metadata(resource jsontext.Value) (content Content) {
	var fields resourceFields
	_ = json.Unmarshal(resource, &fields)
	fields.copyMetadata(&content)
	return content
}
