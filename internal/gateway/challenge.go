package gateway

import (
	"context"
	"encoding/base64"
	"errors"
	"log/slog"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

// maxChallengeBytes keeps the 402's header, and the payment that echoes it,
// under the 16 KiB at which Node's client and many proxies give up.
const maxChallengeBytes = 8 << 10

// A challenge is a service's 402.
type challenge struct {
	x402.PaymentRequired
	resource jsontext.Value
}

// write sends the challenge with a reason in its error field.
func (c challenge) write(w http.ResponseWriter, reason string) error {
	c.Error = reason
	body, err := json.Marshal(c.PaymentRequired)
	if err == nil {
		w.Header().Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString(body))
		write(w, http.StatusPaymentRequired, "application/json", body)
	}
	return err
}

// newChallenge builds a service's 402, with its declaration to Bazaars [P6]. If that is too large for a header
// or would fail their check, the output and then the input schema are left out. The manifest always has both.
func newChallenge(ctx context.Context, schemas *schemacheck.Checker, m *jobapi.Manifest, s *jobapi.Service) (c challenge, err error) {
	c.PaymentRequired = x402.PaymentRequired{
		Version: x402.Version, Error: "Payment required",
		Accepts: []x402.Requirements{m.Requirements(s)},
		Resource: x402.Resource{
			URL: m.CreateURL(s), Description: s.Description, MimeType: "application/json", ServiceName: s.Title, Tags: s.Tags,
		},
	}
	if c.resource, err = json.Marshal(c.Resource); err != nil {
		return c, err
	}
	example, anyObject := s.Examples[0], jsontext.Value(`{"type":"object"}`)
	reason := errors.New("it does not fit in a header")
	for i, parts := range [][4]jsontext.Value{
		{example.Input, s.InputSchema, example.Output, s.OutputSchema},
		{example.Input, s.InputSchema, jsontext.Value(`{}`), anyObject},
		{example.Input, anyObject, jsontext.Value(`{}`), anyObject},
	} {
		info, schema, err := declare(parts[0], parts[1], parts[2], parts[3])
		if err != nil {
			return c, err
		}
		if c.Extensions, err = json.Marshal(object{"bazaar": object{"info": info, "schema": schema}}, json.Deterministic(true)); err != nil {
			return c, err
		}
		if body, err := json.Marshal(c.PaymentRequired); err != nil || len(body) > maxChallengeBytes {
			continue
		}
		err = schemas.Check(ctx, "input", schema, info)
		if _, refused := errors.AsType[*schemacheck.Failure](err); refused {
			reason = err
			continue
		}
		if i > 0 {
			slog.WarnContext(ctx, "Bazaars are given only part of the service's description", "service", s.Name, "because", reason)
		}
		return c, err
	}
	slog.WarnContext(ctx, "Bazaars cannot list the service; shorten its example_input", "service", s.Name, "because", reason)
	c.Extensions = nil
	return c, nil
}

type object = map[string]any

// declare builds the Bazaar extension of create-job, whose answer is a job with the output inside.
func declare(input, inputSchema, output, outputSchema jsontext.Value) (info, schema jsontext.Value, err error) {
	var body, result any
	if err := errors.Join(json.Unmarshal(inputSchema, &body), json.Unmarshal(outputSchema, &result)); err != nil {
		return nil, nil, err
	}
	x402.NestSchema(body, "#/properties/input/properties/body")
	x402.NestSchema(result, "#/properties/output/properties/example/properties/output")
	only := func(value string) object { return object{"type": "string", "enum": []string{value}} }
	having := func(properties object, required ...string) object {
		return object{"type": "object", "properties": properties, "required": required}
	}
	root := having(object{
		"input": having(object{"type": only("http"), "method": only("POST"), "bodyType": only("json"), "body": body},
			"type", "method", "bodyType", "body"),
		"output": having(object{"type": only("json"), "example": having(object{"output": result}, "status")}, "type"),
	}, "input")
	root["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	if schema, err = json.Marshal(root, json.Deterministic(true)); err != nil {
		return nil, nil, err
	}
	info, err = json.Marshal(object{
		"input":  object{"type": "http", "method": "POST", "bodyType": "json", "body": input},
		"output": object{"type": "json", "example": object{"status": jobapi.Succeeded, "output": output}},
	}, json.Deterministic(true))
	return info, schema, err
}
