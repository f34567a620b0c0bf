package seller

import (
	"context"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The official npm client holds structured content to the listed schema even in an error, and throws if it does not fit.
func TestADemandFitsTheListedOutputSchema(t *testing.T) {
	server := mcp.NewServer(&mcp.Implementation{Name: "tides"}, nil)
	own := object{
		"type": "object", "required": []string{"high"}, "additionalProperties": false,
		"properties": object{"high": object{"$ref": "#/$defs/time"}}, "$defs": object{"time": object{"type": "string"}},
	}
	must(0, AddTool(newSeller(t, new(credulous)), server, Tool{Tool: mcp.Tool{Name: "tide", OutputSchema: own}, Price: "1"},
		func(context.Context, *mcp.CallToolRequest, any) (*mcp.CallToolResult, any, error) {
			return nil, nil, nil
		}))
	near, far := mcp.NewInMemoryTransports()
	defer must(server.Connect(t.Context(), far, nil)).Close()
	session := must(mcp.NewClient(&mcp.Implementation{Name: "buyer"}, nil).Connect(t.Context(), near, nil))
	defer session.Close()

	var schema jsonschema.Schema
	must(0, convert(must(session.ListTools(t.Context(), nil)).Tools[0].OutputSchema, &schema))
	listed := must(schema.Resolve(nil))
	demand := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "tide"})).StructuredContent
	for _, content := range []any{demand, object{"high": "noon"}} {
		if err := listed.Validate(content); err != nil {
			t.Error(err)
		}
	}
	if schema.Type != "object" || listed.Validate(object{"high": 12}) == nil {
		t.Error("the tool's own schema is lost")
	}
}
