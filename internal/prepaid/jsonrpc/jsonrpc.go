// Package jsonrpc reads and writes the JSON-RPC 2.0 messages that A2A and MCP share.
// Results stay raw, so that they pass through with every digit intact.
package jsonrpc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

// MaxReplyBytes bounds one response.
const MaxReplyBytes = 4 << 20

// A Request calls a method.
type Request struct {
	Version string         `json:"jsonrpc"`
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params,omitzero"`
	ID      jsontext.Value `json:"id,omitzero"`
}

// Post calls a method at a URL, with a fresh id. The caller closes the response's body.
func Post(ctx context.Context, client *http.Client, url string, header http.Header, method string, params map[string]any) (*http.Response, error) {
	body, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": uuid.NewString(), "method": method, "params": params})
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	req.Header.Set("Content-Type", "application/json")
	return client.Do(req)
}

// A Response holds a result or an error.
type Response struct {
	Result jsontext.Value `json:"result,omitzero"`
	Error  jsontext.Value `json:"error,omitzero"`
}

// Failed reports whether the response is an error. Some servers send a null one beside a result.
func (r Response) Failed() bool { return len(r.Error) > 0 && r.Error.Kind() != 'n' }

// ErrNoResponse is returned for a body that holds no response.
var ErrNoResponse = errors.New("the answer is not a JSON-RPC response")

var errTooLarge = fmt.Errorf("a response is over %d bytes", MaxReplyBytes)

// Read returns the response in a body of JSON, or the last one in a stream of server-sent events.
func Read(contentType string, body io.Reader) (last Response, err error) {
	err = Each(contentType, body, func(response Response) { last = response })
	if last.Failed() || len(last.Result) > 0 {
		return last, nil
	}
	return last, errors.Join(ErrNoResponse, err)
}

// ReadLoosely is Read, but takes a body of JSON that has neither a result nor an error as the result itself.
func ReadLoosely(contentType string, body io.Reader) (Response, error) {
	if isEventStream(contentType) {
		return Read(contentType, body)
	}
	data, err := readAll(body)
	valid := repair(&data)
	if response, ok := decode(data); ok {
		return response, nil
	}
	if err != nil || !valid || data.Kind() == 'n' {
		return Response{}, errors.Join(ErrNoResponse, err)
	}
	return Response{Result: data}, nil
}

func isEventStream(contentType string) bool {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	return mediaType == "text/event-stream"
}

func readAll(body io.Reader) (jsontext.Value, error) {
	data, err := io.ReadAll(io.LimitReader(body, MaxReplyBytes+1))
	if len(data) > MaxReplyBytes {
		return nil, errTooLarge
	}
	return data, err
}

// repair replaces half a character, which JavaScript leaves when it cuts a string, and reports whether the data is JSON.
func repair(data *jsontext.Value) bool { return data.Format(jsontext.AllowInvalidUTF8(true)) == nil }

func decode(data jsontext.Value) (response Response, ok bool) {
	ok = json.Unmarshal(data, &response) == nil && (response.Failed() || len(response.Result) > 0)
	return response, ok
}

// Each passes on every response in a body, and skips its other messages.
func Each(contentType string, body io.Reader, visit func(Response)) error {
	pass := func(data jsontext.Value) {
		if !repair(&data) {
			return
		}
		if response, ok := decode(data); ok {
			visit(response)
		}
	}
	if !isEventStream(contentType) {
		data, err := readAll(body)
		pass(data)
		return err
	}

	lines := bufio.NewScanner(body)
	lines.Buffer(nil, MaxReplyBytes)
	var event []byte
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			event = append(append(event, data...), '\n')
		} else if len(lines.Bytes()) == 0 {
			pass(event)
			event = nil
		}
		if len(event) > MaxReplyBytes {
			return errTooLarge
		}
	}
	pass(event)
	return lines.Err()
}
