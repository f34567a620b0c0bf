package seller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/sdk/x402/x402mcp"
)

// A Tool is a paid MCP tool. Its fields mean what they do in a [Route].
type Tool struct {
	mcp.Tool
	// URL is the MCP server's public URL, which lets a Bazaar confirm the listing. The default is mcp://tool/NAME.
	URL string

	Price          string
	Options        []Option
	TimeoutSeconds int

	Tags     []string
	Example  any // arguments that satisfy the input schema
	Unlisted bool
}

// AddTool is [mcp.AddTool] for a tool that must be paid for. A result is charged for unless it is an error, or asks for more input.
func AddTool[In, Out any](s *Seller, server *mcp.Server, tool Tool, handler mcp.ToolHandlerFor[In, Out]) error {
	if tool.InputSchema == nil {
		schema, err := inputSchema[In]()
		if err != nil {
			return fmt.Errorf("sell the tool %s: %w", tool.Name, err)
		}
		tool.InputSchema = schema
	}
	paid, err := s.newPaidTool(tool)
	if err != nil {
		return fmt.Errorf("sell the tool %s: %w", tool.Name, err)
	}
	// As middleware it asks for payment before the SDK validates the input, and settles after it validates the output.
	server.AddReceivingMiddleware(paid.wrap)
	mcp.AddTool(server, &tool.Tool, handler)
	return nil
}

// inputSchema infers the schema as the SDK would, which it does not reveal.
func inputSchema[In any]() (*jsonschema.Schema, error) {
	switch input := reflect.TypeFor[In](); input.Kind() {
	case reflect.Interface:
		return &jsonschema.Schema{Type: "object"}, nil
	case reflect.Pointer:
		return jsonschema.ForType(input.Elem(), &jsonschema.ForOptions{})
	default:
		return jsonschema.For[In](nil)
	}
}

type paidTool struct {
	*offer
	served x402.Served
}

func (s *Seller) newPaidTool(tool Tool) (_ *paidTool, err error) {
	var extensions jsontext.Value
	if !tool.Unlisted {
		brief := tool
		brief.InputSchema = object{"type": "object"}
		if extensions, err = s.declare(tool.Name, tool.declaration, brief.declaration); err != nil {
			return nil, err
		}
	}
	resource := x402.Resource{Description: tool.Description, MimeType: "application/json", Tags: tool.Tags}
	offer, err := s.newOffer(tool.Price, tool.Options, tool.TimeoutSeconds, resource, extensions)
	return &paidTool{offer, x402.Served{URL: cmp.Or(tool.URL, "mcp://tool/"+tool.Name), Tool: tool.Name}}, err
}

func (t Tool) declaration() (object, error) {
	input := newSection("input", object{"type": "mcp", "toolName": t.Name})
	input.info["description"], input.info["inputSchema"] = t.Description, t.InputSchema
	if err := input.add("example", Shape{Example: t.Example}); err != nil {
		return nil, err
	}
	return newDeclaration(input, Shape{})
}

func (t *paidTool) wrap(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		call, ok := request.(*mcp.CallToolRequest)
		if !ok || call.Params == nil || call.Params.Name != t.served.Tool {
			answer, err := next(ctx, method, request)
			if list, ok := answer.(*mcp.ListToolsResult); ok && err == nil {
				return t.listed(*list), nil
			}
			return answer, err
		}
		sale, refusal := t.admit(ctx, call.Params)
		if refusal != nil {
			return t.refuse(refusal), nil
		}
		served := false
		defer func() { sale.end(served) }()

		handler := next
		if sale.closes {
			handler = toolAnswerClosed
		}
		answer, err := handler(context.WithValue(ctx, saleKey{}, sale), method, request)
		if refusal := sale.refused(); refusal != nil {
			return t.refuse(refusal), nil
		}
		result, ok := answer.(*mcp.CallToolResult)
		switch {
		case err != nil || !ok:
			return answer, err
		case result.IsError || result.NeedsInput():
			if receipt := sale.cancel(); receipt != nil {
				return withReceipt(*result, receipt), nil
			}
			return result, nil
		}
		receipt, refusal := sale.settleForBuyer()
		if refusal != nil {
			return t.refuse(refusal), nil
		}
		served = true
		return withReceipt(*result, receipt), nil
	}
}

// listed lets a demand fit the tool's output schema. x402 makes a demand structured
// content, and the official npm client checks that against the schema even in an error.
func (t *paidTool) listed(list mcp.ListToolsResult) *mcp.ListToolsResult {
	i := slices.IndexFunc(list.Tools, func(tool *mcp.Tool) bool { return tool.Name == t.served.Tool })
	var own object
	if i < 0 || convert(list.Tools[i].OutputSchema, &own) != nil || own == nil {
		return &list
	}
	x402.NestSchema(own, "#/anyOf/0")
	either := object{"anyOf": []object{own, {"description": "A demand for payment", "type": "object", "required": []string{"x402Version", "accepts"}}}}
	if own["type"] == "object" {
		either["type"] = "object" // Clients look for it at the top.
	}
	if dialect, ok := own["$schema"]; ok {
		either["$schema"] = dialect
		delete(own, "$schema")
	}
	tool := *list.Tools[i]
	tool.OutputSchema, list.Tools = either, slices.Clone(list.Tools)
	list.Tools[i] = &tool
	return &list
}

func toolAnswerClosed(context.Context, string, mcp.Request) (mcp.Result, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: channelClosed}}}, nil
}

func (t *paidTool) admit(ctx context.Context, params *mcp.CallToolParamsRaw) (*Sale, *Refusal) {
	if params.Meta[x402mcp.MetaPayment] == nil {
		return nil, errUnpaid
	}
	payment, err := json.Marshal(params.Meta[x402mcp.MetaPayment], json.Deterministic(true))
	if err != nil {
		return nil, errUnreadable
	}
	return t.begin(ctx, payment, t.served, string(params.Arguments))
}

// refuse answers with a demand whatever the cause, since a tool has no HTTP status.
func (t *paidTool) refuse(refusal *Refusal) *mcp.CallToolResult {
	code := refusal.Code
	if code == CodeSettlementUnknown {
		code = x402.CodePending // With no 502 to go by, this is what makes a buyer send the payment again.
	}
	demand := t.demand(t.served.URL, code, refusal.corrected)
	if refusal.settlement != nil {
		var members map[string]any
		_ = json.Unmarshal(demand, &members) // We wrote it.
		members[x402mcp.MetaPaymentResponse] = refusal.settlement
		demand, _ = json.Marshal(members, x402.Lenient, json.Deterministic(true))
	}
	return &mcp.CallToolResult{IsError: true, StructuredContent: jsontext.Value(demand), Content: []mcp.Content{&mcp.TextContent{Text: string(demand)}}}
}

// withReceipt copies the result, which its handler may give to other buyers too.
func withReceipt(result mcp.CallToolResult, receipt *x402.SettleResponse) *mcp.CallToolResult {
	meta := mcp.Meta{}
	maps.Copy(meta, result.Meta)
	meta[x402mcp.MetaPaymentResponse] = receipt
	result.Meta = meta
	return &result
}
