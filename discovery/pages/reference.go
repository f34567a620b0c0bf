package pages

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/gin-gonic/gin"
)

const (
	// maxNesting bounds how deep the fields of an unnamed object are spelled out.
	maxNesting = 3
	// maxLimitLength leaves out bounds that only say what fits in a number.
	maxLimitLength = 16
)

var referenceTemplate = parse("reference.html")

// A reference is an OpenAPI document, arranged for reading.
type reference struct {
	Title, Description string
	Credentials        []credential
	Groups             []group
	Schemas            []shape
}

// A credential is a kind of bearer token.
type credential struct{ Name, Description string }

type group struct {
	Name, Description string
	Operations        []operation
}

type operation struct {
	Anchor, Method, Path, Summary, Description string
	Parameters                                 []member
	Body                                       *shape
	Responses                                  []shape
	// Credentials names those of which a caller sends one. With CredentialOptional it may send none.
	Credentials        []string
	CredentialOptional bool
	Example            example
}

// A shape is a named schema, a request body or a response.
type shape struct {
	Name, Description string
	Type              []typeWord
	Members           []member
}

type member struct {
	Name, In, Description, Limits string
	Required                      bool
	Type                          []typeWord
}

// A typeWord is part of a type as written out; a named schema links to its definition.
type typeWord struct {
	Text   string
	Linked bool
}

// referencePage serves the reference, which is rendered once, for its first reader.
func referencePage(openAPI func() []byte) func(*gin.Context) error {
	rendered := sync.OnceValues(func() ([]byte, error) {
		api, err := readReference(openAPI())
		if err != nil {
			return nil, fmt.Errorf("read the OpenAPI document: %w", err)
		}
		var html bytes.Buffer
		err = referenceTemplate().Execute(&html, frame{Title: "API reference", Section: "reference", Page: api})
		return html.Bytes(), err
	})
	return func(c *gin.Context) error {
		html, err := rendered()
		if err == nil {
			send(c, http.StatusOK, html)
		}
		return err
	}
}

type document struct {
	components map[string]map[string]node
	// examples are by operation id.
	examples map[string]node
}

func readReference(openAPI []byte) (reference, error) {
	root := node(openAPI).members()
	paths := root["paths"].members()
	if len(paths) == 0 {
		return reference{}, errors.New("it describes no route")
	}
	d := document{components: map[string]map[string]node{}, examples: root["x-examples"].members()}
	for kind, named := range root["components"].members() {
		d.components[kind] = named.members()
	}
	r := reference{Title: root["info"].at("title").String(), Description: root["info"].at("description").String()}
	for _, name := range slices.Sorted(maps.Keys(d.components["securitySchemes"])) {
		r.Credentials = append(r.Credentials, credential{name, d.components["securitySchemes"][name].at("description").String()})
	}
	for _, tag := range root["tags"].elements() {
		r.Groups = append(r.Groups, group{Name: tag.at("name").String(), Description: tag.at("description").String()})
	}
	for _, route := range slices.SortedFunc(maps.Keys(paths), verifyFirst) {
		item := paths[route].members()
		for _, method := range methods {
			if spec := item[strings.ToLower(method)]; spec != nil {
				r.add(cmp.Or(append(spec.at("tags").strings(), "Other")...), d.operation(method, route, spec.members(), item["parameters"]))
			}
		}
	}
	r.Groups = slices.DeleteFunc(r.Groups, func(g group) bool { return len(g.Operations) == 0 })
	for _, name := range slices.Sorted(maps.Keys(d.components["schemas"])) {
		schema := d.components["schemas"][name]
		r.Schemas = append(r.Schemas, newShape(name, schema.at("description").String(), schema))
	}
	return r, nil
}

// verifyFirst orders routes by name, except that /verify comes first, since a payment starts with it.
func verifyFirst(a, b string) int {
	return cmp.Compare(strings.TrimPrefix(a, "/verify"), strings.TrimPrefix(b, "/verify"))
}

func (r *reference) add(tag string, op operation) {
	i := slices.IndexFunc(r.Groups, func(g group) bool { return strings.EqualFold(g.Name, tag) })
	if i < 0 {
		i, r.Groups = len(r.Groups), append(r.Groups, group{Name: tag})
	}
	r.Groups[i].Operations = append(r.Groups[i].Operations, op)
}

// resolve follows a reference to a shared parameter, body or response.
func (d document) resolve(n node) map[string]node {
	members := n.members()
	ref := members["$ref"].String()
	if shared := d.components[path.Base(path.Dir(ref))][path.Base(ref)].members(); shared != nil {
		maps.Copy(shared, members)
		return shared
	}
	return members
}

func (d document) operation(method, route string, spec map[string]node, common node) operation {
	op := operation{
		Anchor: strings.Join(strings.FieldsFunc(strings.ToLower(method)+route, func(r rune) bool { return strings.ContainsRune("/{}.:-", r) }), "-"),
		Method: method, Path: route, Summary: spec["summary"].String(), Description: spec["description"].String(),
	}
	for _, parameter := range append(common.elements(), spec["parameters"].elements()...) {
		p := d.resolve(parameter)
		m := newMember(p["name"].String(), p["required"].String() == "true", p["schema"])
		m.In, m.Description = p["in"].String(), cmp.Or(p["description"].String(), m.Description)
		op.Parameters = append(op.Parameters, m)
	}
	if spec["requestBody"] != nil {
		op.Body = new(d.message("", spec["requestBody"]))
	}
	responses := spec["responses"].members()
	for _, status := range slices.Sorted(maps.Keys(responses)) {
		op.Responses = append(op.Responses, d.message(status, responses[status]))
	}
	for _, requirement := range spec["security"].elements() {
		op.Credentials = slices.AppendSeq(op.Credentials, maps.Keys(requirement.members()))
		op.CredentialOptional = op.CredentialOptional || len(requirement.members()) == 0
	}
	if !slices.Contains(spec["tags"].strings(), "Pages") {
		op.Example = newExample(op, d.examples[spec["operationId"].String()].members())
	}
	return op
}

func (d document) message(name string, n node) shape {
	message := d.resolve(n)
	content := message["content"].members()
	s := newShape(name, message["description"].String(), content["application/json"].at("schema"))
	if content["application/json"] == nil {
		s.Type = []typeWord{{Text: strings.Join(slices.Sorted(maps.Keys(content)), ", ")}}
	}
	return s
}

func newShape(name, description string, schema node) shape {
	return shape{Name: name, Description: description, Type: typeOf(schema), Members: membersOf(schema, "", maxNesting)}
}

func membersOf(schema node, prefix string, depth int) []member {
	keywords := schema.members()
	if items := keywords["items"]; items != nil {
		return membersOf(items, strings.TrimSuffix(prefix, ".")+"[].", depth)
	}
	var members []member
	for _, part := range keywords["allOf"].elements() {
		members = append(members, membersOf(part, prefix, depth)...)
	}
	properties, required := keywords["properties"].members(), keywords["required"].strings()
	// The list of required fields is the only order that its author gave.
	place := func(name string) int { return slices.Index(append(slices.Clip(required), name), name) }
	for _, name := range slices.SortedFunc(maps.Keys(properties), func(a, b string) int { return cmp.Or(place(a)-place(b), cmp.Compare(a, b)) }) {
		members = append(members, newMember(prefix+name, slices.Contains(required, name), properties[name]))
		if depth > 1 {
			members = append(members, membersOf(properties[name], prefix+name+".", depth-1)...)
		}
	}
	return members
}

func newMember(name string, required bool, schema node) member {
	keywords := schema.members()
	var limits []string
	for _, limit := range [][2]string{
		{"default", "default %s"}, {"minimum", "at least %s"}, {"maximum", "at most %s"},
		{"maxLength", "up to %s characters"}, {"maxItems", "up to %s items"},
	} {
		if value := keywords[limit[0]]; value != nil && len(value) < maxLimitLength {
			limits = append(limits, fmt.Sprintf(limit[1], value))
		}
	}
	return member{Name: name, Required: required, Type: typeOf(schema), Description: keywords["description"].String(), Limits: strings.Join(limits, ", ")}
}

func typeOf(schema node) []typeWord {
	keywords := schema.members()
	switch {
	case keywords["$ref"] != nil:
		return []typeWord{{Text: path.Base(keywords["$ref"].String()), Linked: true}}
	case keywords["items"] != nil:
		return append([]typeWord{{Text: "array of "}}, typeOf(keywords["items"])...)
	}
	for _, combination := range [][2]string{{"oneOf", " or "}, {"anyOf", " or "}, {"allOf", " and "}} {
		var words []typeWord
		for _, part := range keywords[combination[0]].elements() {
			words = append(append(words, typeWord{Text: combination[1]}), typeOf(part)...)
		}
		if words != nil {
			return words[1:]
		}
	}
	return []typeWord{{Text: cmp.Or(
		string(keywords["const"]), strings.Join(keywords["enum"].strings(), " | "), keywords["format"].String(),
		strings.Join(keywords["type"].strings(), " or "), keywords["type"].String(), "any",
	)}}
}
