package pages

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/shorten"
)

const (
	maxFieldsShown = 60
	maxFieldDepth  = 5
	maxValueLength = 240
)

// A contract is what a resource takes and gives, as its bazaar extension declares.
type contract struct {
	Inputs, Outputs fieldList
	// BodyType is set if the resource takes a body. BodyExample is also that of a tool's arguments.
	BodyType, BodyExample     string
	OutputType, OutputExample string

	// The parts of a request. A tool's arguments are its body.
	query, headers, body input
}

// An input is one part of a request.
type input struct {
	schema  schema
	example node
}

type fieldList struct {
	Fields []field
	// Cut reports that there are fields past the most that a page shows.
	Cut bool
}

type field struct {
	Name, In, Type, Description, Example string
	Required                             bool
}

func readContract(extension bazaar.Extension) contract {
	info, declared := node(extension.Info).members(), readSchema(node(extension.Schema))
	examples := info["input"].members()
	part := func(name string) input { return input{declared.property("input").property(name), examples[name]} }
	c := contract{
		query: part("queryParams"), headers: part("headers"), body: part("body"),
		OutputType: info["output"].at("type").String(), OutputExample: info["output"].at("example").indented(),
	}
	c.Inputs.addMembers("", "path", part("pathParams"), maxFieldDepth)
	c.Inputs.addMembers("", "query", c.query, maxFieldDepth)
	c.Inputs.addMembers("", "header", c.headers, maxFieldDepth)
	switch {
	case examples["inputSchema"] != nil:
		c.body = input{readSchema(examples["inputSchema"]), examples["example"]}
		c.Inputs.addMembers("", "argument", c.body, maxFieldDepth)
	case examples["bodyType"] != nil || c.body.example != nil:
		c.BodyType = cmp.Or(examples["bodyType"].String(), "json")
		if c.BodyType != "text" && c.body.isObject() {
			c.Inputs.addMembers("", "body", c.body, maxFieldDepth)
		} else {
			// Text, an array or a lone value has no members, so the body itself is the field.
			c.Inputs.add(field{Name: "body", Required: true}, input{schema: c.body.schema}, maxFieldDepth)
		}
	}
	if c.BodyExample = c.body.example.indented(); c.BodyType == "text" {
		c.BodyExample = printable(c.body.example.String())
	} else if c.BodyExample == "{}" {
		c.BodyExample = ""
	}
	c.Outputs.addMembers("", "", input{schema: declared.property("output").property("example")}, maxFieldDepth)
	return c
}

func (in input) isObject() bool { return in.example.kind() == '{' || in.schema.propertyNames() != nil }

// add lists a field, and then those inside it.
func (l *fieldList) add(f field, value input, depth int) {
	f.Name = shorten.Middle(f.Name, maxValueLength)
	f.Type = shorten.End(value.schema.typeName(), maxValueLength)
	f.Description = shorten.End(value.schema.first("description"), 2*maxValueLength)
	at := len(l.Fields)
	l.Fields = append(l.Fields, f)
	// Inner fields are listed only if a schema declares them. An example with no schema reads better in one piece.
	if len(value.schema.parts) > 0 {
		l.addMembers(f.Name, f.In, value, depth-1)
	}
	if len(l.Fields) == at+1 {
		l.Fields[at].Example = shorten.End(value.example.String(), maxValueLength)
	}
}

// addMembers lists the members of an object, or of an array's elements, from the schema and the example alike. Required ones come first.
func (l *fieldList) addMembers(parent, in string, value input, depth int) {
	if items := value.schema.items(); len(items.parts) > 0 && depth > 0 {
		l.addMembers(parent+"[]", in, input{items, append(value.example.elements(), nil)[0]}, depth-1)
		return
	}
	examples, required := value.example.members(), value.schema.required()
	names := slices.AppendSeq(slices.AppendSeq(value.schema.propertyNames(), maps.Keys(examples)), maps.Keys(required))
	slices.Sort(names)
	names = slices.Compact(names)
	for _, needed := range []bool{true, false} {
		for _, name := range names {
			if required[name] != needed {
				continue
			}
			if depth <= 0 || len(l.Fields) >= maxFieldsShown {
				l.Cut = true
				return
			}
			f := field{Name: strings.TrimPrefix(parent+"."+name, "."), In: in, Required: needed || in == "path"}
			l.add(f, input{value.schema.property(name), examples[name]}, depth)
		}
	}
}
