//go:build slow

package mcpclients

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/test/harness"
)

// forEachClient runs a test with each official client. start gives it a block of mcpServers.
func forEachClient(t *testing.T, test func(t *testing.T, start func(config string) *client)) {
	t.Run("TypeScript", func(t *testing.T) {
		test(t, func(config string) *client { return startClient(t, harness.Node(nil, "js/mcp-client.mjs", config)) })
	})
	t.Run("Python", func(t *testing.T) {
		test(t, func(config string) *client {
			return startClient(t, exec.Command(python(t), "testdata/client.py", config))
		})
	})
}

// python returns the interpreter that has .ci/requirements.txt. It need not be the first on PATH, so it is found beside that list's mcp command.
func python(t *testing.T) string {
	t.Helper()
	command, err := exec.LookPath("mcp")
	if err != nil {
		t.Fatalf("install .ci/requirements.txt in a virtual environment, and add its bin to PATH: %v", err)
	}
	return filepath.Join(filepath.Dir(command), "python3")
}

// A client is an official MCP client that has started souk mcp, and calls the tools that it is told to.
type client struct {
	calls   io.Writer
	results *bufio.Reader
}

func startClient(t *testing.T, cmd *exec.Cmd) *client {
	t.Helper()
	cmd.Env, cmd.Stderr = harness.Env{"HOME": t.TempDir()}.List(), os.Stderr
	calls, results := harness.Must(cmd.StdinPipe()), harness.Must(cmd.StdoutPipe())
	must(t, cmd.Start())
	t.Cleanup(func() {
		must(t, calls.Close())
		if err := cmd.Wait(); err != nil {
			t.Errorf("the client ended with %v", err)
		}
	})
	c := &client{calls, bufio.NewReader(results)}
	var tools []string
	c.read(t, &tools)
	if slices.Sort(tools); !slices.Equal(tools, []string{"call", "describe", "search", "wallet"}) {
		t.Fatalf("the tools are %q", tools)
	}
	return c
}

func (c *client) read(t *testing.T, v any) {
	t.Helper()
	line, err := c.results.ReadBytes('\n')
	if err != nil {
		t.Fatalf("the client printed no result: %v", err)
	}
	must(t, json.Unmarshal(line, v))
}

// An answer has the members of any tool's answer that these tests read.
type answer struct {
	Text   string `json:"-"`
	Failed bool   `json:"-"`

	Results   []answer `json:"results"`
	Listing   string   `json:"listing"`
	Type      string   `json:"type"`
	Price     string   `json:"price"`
	PayTo     string   `json:"payTo"`
	LeftToday string   `json:"leftToday"`
	Payment   payment  `json:"payment"`
	Refusal   struct {
		Limit string `json:"limit"`
	} `json:"refusal"`
	Untrusted jsontext.Value `json:"untrusted"`
}

// A payment is read alike from a call's answer and from the wallet's history.
type payment struct {
	Status      string `json:"status"`
	Price       string `json:"price"`
	PayTo       string `json:"payTo"`
	Transaction string `json:"transaction"`
}

// use calls a tool, and checks that its text and its structured content say the same.
func (c *client) use(t *testing.T, tool, arguments string) answer {
	t.Helper()
	_, err := fmt.Fprintf(c.calls, `{"name":%q,"arguments":%s}`+"\n", tool, arguments)
	must(t, err)
	var result struct {
		Content []struct {
			Text string `json:"text"`
		} `json:"content"`
		Structured jsontext.Value `json:"structuredContent"`
		IsError    bool           `json:"isError"`
	}
	if c.read(t, &result); len(result.Content) != 1 {
		t.Fatalf("%s answered %+v", tool, result)
	}
	got := answer{Text: result.Content[0].Text, Failed: result.IsError}
	if text := jsontext.Value(got.Text); text.Canonicalize() != nil || result.Structured.Canonicalize() != nil || string(text) != string(result.Structured) {
		t.Fatalf("%s answered %s as text and %s as structured content", tool, got.Text, result.Structured)
	}
	must(t, json.Unmarshal(result.Structured, &got))
	return got
}

// find returns the best result of a search.
func (c *client) find(t *testing.T, query string) answer {
	t.Helper()
	found := c.use(t, "search", fmt.Sprintf(`{"query":%q}`, query))
	if len(found.Results) == 0 {
		t.Fatalf("a search for %q answered %s", query, found.Text)
	}
	return found.Results[0]
}

func (c *client) call(t *testing.T, listing, input string) answer {
	t.Helper()
	return c.use(t, "call", fmt.Sprintf(`{"listing":%q,"input":%s}`, listing, input))
}
