package rules

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// A Kind says how a resource is called.
type Kind string

// The kinds of resource.
const (
	HTTP Kind = "http"
	MCP  Kind = "mcp"
)

// Content is the versioned description of a resource.
type Content struct {
	// Resource is the canonical URL, or the origin and the route template.
	Resource string `json:"resource"`
	Kind     Kind   `json:"kind"`
	Method   string `json:"method,omitzero"`
	ToolName string `json:"toolName,omitzero"`
	// ExampleURL is a working URL of a templated resource.
	ExampleURL string `json:"exampleUrl,omitzero"`

	Description string   `json:"description,omitzero"`
	MimeType    string   `json:"mimeType,omitzero"`
	ServiceName string   `json:"serviceName,omitzero"`
	Tags        []string `json:"tags,omitempty"`
	IconURL     string   `json:"iconUrl,omitzero"`

	Bazaar  Extension           `json:"bazaar,omitzero"`
	Accepts []x402.Requirements `json:"accepts"`
	// OtherOptions are the origin's options on this network that pay someone other than the owner.
	OtherOptions []OtherOption `json:"otherOptions,omitempty"`
	// Extensions holds the sorted keys of the declared extensions other than bazaar.
	Extensions []string `json:"extensions"`
}

// An OtherOption is a way to pay for a resource that does not pay its listing's owner.
// Its Amount is empty, or its MaxTimeoutSeconds zero, if the origin's was malformed.
type OtherOption struct {
	x402.Requirements
	// Position is its place among the origin's options on the network, from 0. Stock buyers pay the first that they can.
	Position int `json:"position"`
}

// Extension is the bazaar extension of a payment or a payment demand.
type Extension struct {
	Info          jsontext.Value `json:"info,omitzero"`
	Schema        jsontext.Value `json:"schema,omitzero"`
	RouteTemplate string         `json:"routeTemplate,omitzero"`
}

// Operation returns the HTTP method or the tool's name, which tells two listings of one URL apart.
func (c Content) Operation() string { return c.Method + c.ToolName }

// Outline returns content that only identifies a resource. This much is shown even when the rest is withheld.
func Outline(kind Kind, resource, operation string) Content {
	if kind == MCP {
		return Content{Kind: kind, Resource: resource, ToolName: operation}
	}
	return Content{Kind: kind, Resource: resource, Method: operation}
}

// SameDescription reports whether two contents describe a resource alike. It ignores the
// payment options, and whatever depends on which path of a route template was paid for.
func (c Content) SameDescription(other Content) (bool, error) {
	a, errA := c.description()
	b, errB := other.description()
	return bytes.Equal(a, b), errors.Join(errA, errB)
}

// description returns the canonical JSON that SameDescription compares.
func (c Content) description() ([]byte, error) {
	c.Accepts, c.OtherOptions, c.ExampleURL = nil, nil, ""
	if c.Bazaar.RouteTemplate != "" {
		var info, input map[string]jsontext.Value
		err := json.Unmarshal(c.Bazaar.Info, &info)
		if err == nil {
			err = json.Unmarshal(info["input"], &input)
		}
		if err != nil {
			return nil, fmt.Errorf("read info.input: %w", err)
		}
		delete(input, "pathParams")
		// Values that were just decoded encode again.
		info["input"], _ = json.Marshal(input)
		c.Bazaar.Info, _ = json.Marshal(info)
	}
	return logformat.Canonical(c)
}
