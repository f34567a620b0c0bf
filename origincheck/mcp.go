package origincheck

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/sdk/x402/x402mcp"
)

// Why an MCP server gave no payment demand.
const (
	CodeToolNotListed    bazaar.Code = "origin_tool_not_listed"
	CodeToolInconclusive bazaar.Code = "origin_tool_inconclusive"
)

const maxToolPages = 10

// askTool finds the tool in tools/list, then calls it once without paying.
// Only a clear answer, such as a missing or a free tool, is a final failure. Any other failure is retried.
func (p *Prober) askTool(ctx context.Context, t target) answer {
	ctx, cancel := context.WithTimeout(ctx, mcpTimeout)
	defer cancel()
	endpoint, err := url.Parse(t.URL)
	if err != nil {
		return answerForError(err)
	}
	observed := &observer{RoundTripper: p.mcp.Transport, ctx: ctx, endpoint: endpoint}
	client := *p.mcp
	client.Transport = observed

	session, err := x402mcp.Connect(ctx, &client, "souk-origin-check", t.URL, t.example.Transport, func() int {
		status, _ := observed.last()
		return status
	})
	if err != nil {
		return observed.explain(err)
	}
	defer session.Close()

	switch listed, complete, err := listsTool(ctx, session, t.Operation); {
	case err != nil:
		return observed.explain(err)
	case !listed && complete:
		return finalFailure(http.StatusOK, CodeToolNotListed, "Register the tool under that very name.", "The server's tools/list does not have the tool.")
	case !listed:
		return transientFailure(http.StatusOK, CodeToolInconclusive, "List more tools on each page.", "The tool is not in the first %d pages of tools/list.", maxToolPages)
	}

	arguments := t.example.Body
	if arguments.Kind() != '{' {
		arguments = jsontext.Value("{}")
	}
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: t.Operation, Arguments: arguments})
	a := readCall(result, err, observed)
	a.neededExample = string(arguments) != "{}"
	return a
}

func listsTool(ctx context.Context, session *mcp.ClientSession, name string) (listed, complete bool, err error) {
	var cursor string
	for range maxToolPages {
		page, err := session.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
		if err != nil {
			return false, false, err
		}
		listed = slices.ContainsFunc(page.Tools, func(tool *mcp.Tool) bool { return tool.Name == name })
		if cursor = page.NextCursor; listed || cursor == "" {
			return listed, cursor == "", nil
		}
	}
	return false, false, nil
}

// readCall interprets what an unpaid call of the tool returned.
func readCall(result *mcp.CallToolResult, err error, observed *observer) answer {
	demand := x402mcp.FindDemand(result, err)
	_, isWireErr := errors.AsType[*jsonrpc.Error](err)
	switch status, header := observed.last(); {
	case err != nil && status == http.StatusPaymentRequired && header.Get(x402.HeaderPaymentRequired) != "":
		return answerFor402(header)
	case demand != nil:
		return answer{status: http.StatusOK, demand: demand, digest: logformat.Digest(demand)}
	case err != nil && (!isWireErr || status >= 300 || status == 0):
		return observed.explain(err)
	case err == nil && !result.NeedsInput() && !result.IsError:
		return finalFailure(http.StatusOK, CodeNoPaymentAsked, "Wrap the tool's handler in the x402 payment wrapper.", "The tool ran without asking for payment.")
	}
	return transientFailure(http.StatusOK, CodeToolInconclusive, "Declare example arguments that the tool accepts.",
		"The unpaid call failed, with no payment demand of at most %d bytes.", x402mcp.MaxDemandBytes)
}

// An observer is an HTTP transport that records the last exchange, which the MCP SDK reports only as
// text. It also refuses requests to any other server, and cancels all requests when the probe ends.
type observer struct {
	http.RoundTripper
	ctx      context.Context
	endpoint *url.URL

	mu     sync.Mutex
	status int
	header http.Header
	err    error
	served bool
}

var errOtherServer = errors.New("the MCP server pointed to another")

func (o *observer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != o.endpoint.Scheme || req.URL.Host != o.endpoint.Host {
		return nil, errOtherServer
	}
	ctx, cancel := context.WithCancel(req.Context())
	context.AfterFunc(o.ctx, cancel)
	resp, err := o.RoundTripper.RoundTrip(req.WithContext(ctx))
	if req.Method == http.MethodDelete {
		return resp, err
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.status, o.header, o.err = 0, nil, err; err == nil {
		o.status, o.header = resp.StatusCode, resp.Header
		o.served = o.served || resp.StatusCode < 300
	}
	return resp, err
}

func (o *observer) last() (int, http.Header) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.status, o.header
}

// explain describes a failure of the SDK by the last exchange.
func (o *observer) explain(err error) answer {
	o.mu.Lock()
	defer o.mu.Unlock()
	var a answer
	switch {
	case o.ctx.Err() != nil:
		a = answerForError(o.ctx.Err())
	case o.err != nil:
		a = answerForError(o.err)
	case !o.served && (o.status == http.StatusNotFound || o.status == http.StatusGone):
		return answerForStatus(o.status, o.header)
	default:
		a = finalFailure(o.status, CodeToolInconclusive, "Let initialize and tools/list through without payment or login.",
			"The server did not complete an MCP exchange: %.200q.", err.Error())
	}
	a.transient = true
	return a
}
