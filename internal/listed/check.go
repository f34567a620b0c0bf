package listed

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

const schemaLane = "input"

// A Mistake is a fault in an input, said in words that hold none of a seller's.
type Mistake string

func (m Mistake) Error() string { return string(m) }

// ReadInput reads a JSON object, and checks it against the listing's schema. For a tool the object
// is its arguments. Otherwise it has any of pathParams, queryParams, headers and body.
func (r Resource) ReadInput(ctx context.Context, schemas *schemacheck.Checker, object jsontext.Value) (Input, error) {
	if r.IsTool() {
		return Input{BodyType: BodyJSON, Body: object}, validate(ctx, schemas, r.declared.InputSchema, object)
	}
	var given httpInput
	if json.Unmarshal(object, &given, json.RejectUnknownMembers(true)) != nil {
		return Input{}, Mistake("the input may have only pathParams, queryParams, headers and body")
	}
	bodyType, _ := r.BodyType()
	if given.Body.Kind() == 'n' {
		given.Body = nil
	}
	if bodyType == "" && given.Body != nil {
		return Input{}, Mistake("the listing's method has no body; use queryParams")
	}
	// A seller may charge before it finds that its input is in the wrong place.
	if described := r.schema().Properties.Input.Properties; given.Body == nil && given.QueryParams != nil && described["body"] != nil && described["queryParams"] == nil {
		return Input{}, Mistake("the listing takes a body, and declares no queryParams")
	}
	parts := map[string]jsontext.Value{"pathParams": given.PathParams, "queryParams": given.QueryParams, "headers": given.Headers}
	if bodyType == BodyForm {
		parts["body"] = given.Body
	}
	for name, part := range parts {
		// Flattening would silently drop anything else.
		if part != nil && x402.FormValues(part, maxFormBytes) == nil {
			return Input{}, Mistake(fmt.Sprintf("%s must be an object, of at most %d bytes", name, maxFormBytes))
		}
	}
	parts["body"] = given.Body
	return r.fromJSON(given), validate(ctx, schemas, r.Extensions.Bazaar.Schema, r.infoWith(parts))
}

// infoWith returns the declaration's info with a buyer's input in place of the example. The listing's
// schema describes the whole of info, and its references lead anywhere in it, so no part can be checked alone.
func (r Resource) infoWith(parts map[string]jsontext.Value) jsontext.Value {
	var info struct {
		Input map[string]jsontext.Value `json:"input"`
		Rest  jsontext.Value            `json:",embed"`
	}
	if json.Unmarshal(r.Extensions.Bazaar.Info, &info, x402.Lenient) != nil || info.Input == nil {
		return nil
	}
	bodyType, _ := r.BodyType()
	described := r.schema().Properties.Input.Properties
	for name, part := range parts {
		switch {
		case described[name] == nil: // The schema says nothing of it, and might refuse it.
		case part != nil && part.Kind() != 'n':
			info.Input[name] = part
		case name != "body" || bodyType == BodyJSON || bodyType == BodyForm:
			info.Input[name] = jsontext.Value("{}") // so that a missing required field is found
		case bodyType == BodyText:
			info.Input[name] = jsontext.Value(`""`)
		}
	}
	document, _ := json.Marshal(info, x402.Lenient, json.Deterministic(true)) // It was all read as JSON.
	return document
}

func validate(ctx context.Context, schemas *schemacheck.Checker, schema, document jsontext.Value) error {
	if schema.Kind() != '{' || document == nil {
		return nil
	}
	err := schemas.Validate(ctx, schemaLane, schema, document)
	if failure, ok := errors.AsType[*schemacheck.Failure](err); ok && failure.Kind == schemacheck.DocumentInvalid {
		return fmt.Errorf("the input does not fit the listing's schema: %w", err)
	} else if err != nil {
		return fmt.Errorf("the input cannot be checked against the listing's schema: %w", err)
	}
	return nil
}
