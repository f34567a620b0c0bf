package openapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

// maxDeclarationBytes bounds a declaration with its description. With the terms and a URL, that is 11 KiB of base64,
// which keeps the 402's header, and the payment that echoes it, under the 16 KiB at which Node gives up.
const maxDeclarationBytes = 7 << 10

// A detail says how much of an operation to declare.
type detail struct {
	inputDepth, outputDepth     int
	inputExample, outputExample bool
	// loss completes "its declaration ...".
	loss string
}

// details goes from the fullest declaration to the smallest. A buyer needs the input more than the output.
var details = []detail{
	{whole, whole, true, true, ""},
	{whole, whole, true, false, "leaves out the output's example"},
	{whole, 2, true, false, "only outlines the output"},
	{whole, 0, true, false, "leaves out the output"},
	{4, 0, true, false, "leaves out the output, and the input's deeper levels"},
	{2, 0, true, false, "leaves out the output, and the input's deeper levels"},
	{1, 0, true, false, "leaves out the output, and only outlines the input"},
	{1, 0, false, false, "leaves out the output and the examples, and only outlines the input"},
	{0, 0, false, false, "leaves out the schemas and the examples"},
}

// A declarer makes one operation's examples and declaration, and holds them to the catalog's own validator.
type declarer struct {
	ctx     context.Context
	schemas *schemacheck.Checker
	method  string
	call    call
	// err is set if a check did not finish.
	err error
}

// fault returns why the catalog would refuse a schema, or a value under it.
func (d *declarer) fault(schema object, value any) *schemacheck.Failure {
	err := d.schemas.Check(d.ctx, "openapi", encode(schema), encode(value))
	failure, refused := errors.AsType[*schemacheck.Failure](err)
	if !refused {
		d.err = cmp.Or(d.err, err)
	}
	return failure
}

// validPattern is false for a pattern that ECMAScript lacks, such as one with Python's (?i).
func (d *declarer) validPattern(pattern string) bool {
	return d.fault(object{"pattern": pattern}, nil) == nil
}

// misfit returns why a value does not fit a field's schema. A schema that is too large to check takes any.
func (d *declarer) misfit(f *field, value any) *schemacheck.Failure {
	convert := newConverter(d.validPattern, schemacheck.MaxBytes)
	schema := convert.convertField(f, whole)
	if schema["$defs"] = convert.definitions; convert.overflowed() {
		return nil
	}
	if failure := d.fault(schema, value); failure != nil && failure.Kind == schemacheck.DocumentInvalid {
		return failure
	}
	return nil
}

// chooseExamples gives an example to each field that has one in the file, and to each that is required.
func (d *declarer) chooseExamples(o *Operation) {
	var lacking []string
	for _, f := range append(slices.Clone(d.call.parameters), d.call.body) {
		if !f.required && (f.schema == nil || len(f.given) == 0 && stated(f.schema) == nil) {
			continue
		}
		placeholders, misfit := d.chooseExample(f)
		o.Placeholders = append(o.Placeholders, placeholders...)
		switch {
		case f.example == nil && f.required:
			lacking = append(lacking, fmt.Sprintf("%s (%v)", f, misfit))
		case misfit != nil:
			o.Warnings = append(o.Warnings, fmt.Sprintf("an example of %s does not fit its schema, and is not used: %v", f, misfit))
		}
	}
	if o.Placeholders = slices.Compact(o.Placeholders); lacking != nil {
		o.noExample = fmt.Errorf("the file gives too little for a request: add an example of %s", strings.Join(lacking, ", and of "))
	}
	if output := d.call.output; isJSON(output.mediaType) {
		if _, _ = d.chooseExample(output); len(encode(output.example)) <= len("{}") {
			output.example = nil
		}
	}
}

// chooseExample takes the first value that fits a field's schema. It also returns what was wrong with the first that did not.
func (d *declarer) chooseExample(f *field) (placeholders []string, misfit error) {
	fits := func(value any) bool {
		var err error
		if failure := d.misfit(f, value); failure != nil {
			err = failure
		} else if segment := text(value); value == nil || f.in == openapi3.ParameterInPath && strings.Trim(segment, ".") == "" {
			err = errors.New("it has no value that can be sent")
		} else if number, ok := value.(float64); ok && math.Abs(number) >= 1<<53 {
			// The parser has rounded it, and a rounded id names somebody else's record.
			err = errors.New("it is too large a number to be read exactly")
		} else {
			f.example = value
		}
		misfit = cmp.Or(misfit, err)
		return err == nil
	}
	if slices.ContainsFunc(f.given, fits) {
		return nil, misfit
	}
	if f.in == inBody && !isJSON(f.mediaType) && !isForm(f.mediaType) {
		return chooseRawBody(f)
	}
	for _, c := range []composer{{output: f.in == inOutput}, {output: f.in == inOutput, ignoreExamples: true}} {
		value := c.compose(f.schema, f.String())
		if f.in == inBody && f.schema.IsEmpty() {
			value = object{}
		}
		// A made-up output would misinform a buyer.
		if madeUp := c.output && c.placeholders != nil; !madeUp && fits(value) {
			return c.placeholders, misfit
		}
	}
	return nil, misfit
}

// chooseRawBody finds an example of a body that is neither JSON nor a form.
func chooseRawBody(f *field) (placeholders []string, err error) {
	if example, ok := stated(f.schema).(string); ok {
		f.example = example
		return nil, nil
	}
	if !slices.Contains([]string{"text/plain", "text/*", "image/png", "image/jpeg", "image/*", "application/octet-stream", "*/*"}, f.mediaType) {
		return nil, fmt.Errorf("%s cannot be made up", f.mediaType)
	}
	f.example = upload{}
	return []string{f.String()}, nil
}

// declare gives an operation the fullest declaration that fits in a header and passes the catalog's rules.
func (d *declarer) declare(o *Operation) {
	room := maxDeclarationBytes - len(encode(o.Resource))
	template, pathParameters := d.call.routeTemplate()
	var because string
	for _, detail := range details {
		convert := newConverter(d.validPattern, room)
		info, schema := d.extension(convert, detail, pathParameters)
		declaration := &Declaration{Info: encode(info), Schema: encode(schema), RouteTemplate: template}
		if convert.overflowed() || len(encode(declaration)) > room {
			because = "to fit in a header"
		} else if failure := d.fault(schema, info); failure != nil {
			because = "because the catalog would refuse it: " + failure.Error()
		} else {
			if o.Declaration = declaration; because != "" {
				o.Warnings = append(o.Warnings, fmt.Sprintf("its declaration %s, %s", detail.loss, because))
			}
			return
		}
	}
	o.Warnings = append(o.Warnings, "it has no declaration, "+because)
}

// A described is an object of the extension's info, with its schema.
type described struct {
	info, properties object
	required         []string
}

func newDescribed() *described { return &described{info: object{}, properties: object{}} }

// add describes a member. Its value may be nil.
func (o *described) add(name string, value any, schema object, required bool) {
	if o.properties[name] = schema; value != nil {
		o.info[name] = value
	}
	if required {
		o.required = append(o.required, name)
	}
}

func (o *described) addConstant(name, value string) {
	o.add(name, value, object{"type": "string", "enum": []string{value}}, true)
}

func (o *described) schema() object {
	schema := object{"type": "object", "properties": o.properties}
	if o.required != nil {
		schema["required"] = o.required
	}
	return schema
}

// example returns nil if a required member has no value, so that info still satisfies its schema.
func (o *described) example() any {
	if slices.ContainsFunc(o.required, func(name string) bool { return o.info[name] == nil }) {
		return nil
	}
	return o.info
}

// extension returns the info and the schema of the bazaar extension.
func (d *declarer) extension(convert *converter, detail detail, pathParameters []*field) (info, schema object) {
	input := newDescribed()
	input.addConstant("type", string(rules.HTTP))
	input.addConstant("method", d.method)
	addInput := func(name string, example any, schema object) {
		if !detail.inputExample {
			example = nil
		}
		if detail.inputDepth > 0 {
			input.add(name, example, schema, false)
		}
	}
	groups := map[string]*described{"pathParams": newDescribed(), "queryParams": newDescribed(), "headers": newDescribed()}
	for _, f := range pathParameters {
		groups["pathParams"].add(f.name, f.example, convert.convertField(f, detail.inputDepth), true)
	}
	for _, f := range d.call.parameters {
		if group := map[string]string{openapi3.ParameterInQuery: "queryParams", openapi3.ParameterInHeader: "headers"}[f.in]; group != "" {
			groups[group].add(f.name, f.example, convert.convertField(f, detail.inputDepth), f.required)
		}
	}
	if body := d.call.body; rules.HasBody(d.method) {
		switch {
		case body.mediaType == "":
			input.addConstant("bodyType", listed.BodyJSON)
			addInput("body", object{}, object{"type": "object"})
		case isJSON(body.mediaType):
			input.addConstant("bodyType", listed.BodyJSON)
			addInput("body", body.example, convert.convertField(body, detail.inputDepth))
		case isForm(body.mediaType):
			input.addConstant("bodyType", listed.BodyForm)
			addInput("body", body.example, convert.convertField(body, detail.inputDepth))
		default:
			// The extension has no type for raw bytes, so a header says what they are.
			input.addConstant("bodyType", listed.BodyText)
			example, _ := body.example.(string)
			addInput("body", example, object{"type": "string", "contentMediaType": body.mediaType})
			if !strings.Contains(body.mediaType, "*") {
				groups["headers"].add("Content-Type", body.mediaType, object{"type": "string"}, false)
			}
		}
	}
	for name, group := range groups {
		if len(group.properties) > 0 {
			addInput(name, group.example(), group.schema())
		}
	}

	root := newDescribed()
	root.add("input", input.info, input.schema(), true)
	if output := d.output(convert, detail); output != nil {
		root.add("output", output.info, output.schema(), false)
	}
	schema = root.schema()
	schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	if len(convert.definitions) > 0 {
		schema["$defs"] = convert.definitions
	}
	return root.info, schema
}

// output describes a JSON response. The resource's mimeType says all that there is to say of any other.
func (d *declarer) output(convert *converter, detail detail) *described {
	f := d.call.output
	if !isJSON(f.mediaType) || detail.outputDepth == 0 {
		return nil
	}
	example := f.example
	if !detail.outputExample {
		example = nil
	}
	output := newDescribed()
	output.addConstant("type", "json")
	output.add("example", example, convert.convertField(f, detail.outputDepth), false)
	return output
}
