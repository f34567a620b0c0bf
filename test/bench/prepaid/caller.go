package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/harness"
)

// A caller makes one request at a time on its own connection. It does without http.Client,
// whose goroutines would take several times the CPU that pgbench's client does from the server.
type caller struct {
	conn    net.Conn
	answers *bufio.Reader
}

func (r *rig) dial(ctx context.Context) *caller {
	conn := harness.Must(new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(r.souk.URL, "http://")))
	r.closers = append(r.closers, func() { _ = conn.Close() })
	return &caller{conn, bufio.NewReader(conn)}
}

// send makes a request such as "GET /ready", with any further header lines. It returns the
// answer's body, and panics unless that holds the wanted text.
func (c *caller) send(request, bearer, body, want string, headers ...string) []byte {
	harness.Must(fmt.Fprintf(c.conn, "%s HTTP/1.1\r\nHost: souk\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s\r\n%s",
		request, bearer, len(body), strings.Join(append(headers, ""), "\r\n"), body))
	response := harness.Must(http.ReadResponse(c.answers, nil)) //nolint:bodyclose // It is read to its end.
	answer := harness.Must(io.ReadAll(response.Body))
	if !bytes.Contains(answer, []byte(want)) || want == "" && len(answer) > 0 {
		panic(fmt.Sprintf("%s answered %d: %.500s", request, response.StatusCode, answer))
	}
	return answer
}

// member returns the first string of that name in an answer.
func member(answer []byte, name string) string {
	_, rest, _ := bytes.Cut(answer, []byte(`"`+name+`":"`))
	value, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(value)
}

// Every call costs a twentieth of a cent.
const (
	price      = "0.0005"
	priceUnits = sandbox.Unit / 2000
	toolCall   = `{"tool_name":"echo","input":{"text":"hello"}}`
)

func (c *caller) proxy(payer *account, headers ...string) []byte {
	return c.send("POST "+mcpbilling.ProxyPath, payer.key, toolCall, `"signature"`, headers...)
}

func (c *caller) meter(payer *account) {
	c.send("POST "+mcpbilling.Path+"/meter", payer.key, `{"tool_name":"echo"}`, `"signature"`)
}

func (c *caller) authorize(payer, payee *account) []byte {
	return c.send("POST "+a2a.RegistryPath+"/authorize", payer.Bearer, `{"target_agent_did":"`+payee.did+`","amount":"`+price+`"}`, `"token"`)
}

func (c *caller) verify(token string, payee *account) {
	c.send("POST "+a2a.RegistryPath+"/verify", "", `{"target_agent_did":"`+payee.did+`","token":"`+token+`"}`, `"valid":true`)
}

func (c *caller) settle(payer *account, token string) {
	c.send("POST "+a2a.RegistryPath+"/settle", payer.Bearer, `{"token":"`+token+`"}`, `"settling"`)
}
