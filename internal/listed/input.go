package listed

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/buyer"
)

// The body types of the bazaar extension, and BodyData for bytes whose Content-Type may be anything.
const (
	BodyJSON = "json"
	BodyText = "text"
	BodyForm = "form-data"
	BodyData = "data"
)

// Why an input cannot be sent.
var (
	ErrNotJSON      = errors.New("the body is not JSON")
	ErrNotArguments = errors.New("a tool's arguments must be a JSON object")
)

// An Input is a request without its address.
type Input struct {
	Params, Query url.Values
	Header        http.Header
	BodyType      string // empty without a body
	Body          []byte
	Form          []FormField
}

// A FormField is one part of a multipart form.
type FormField struct {
	Name  string
	Value []byte
	// FileName and ContentType are set for an upload.
	FileName, ContentType string
}

func encodeForm(fields []FormField) (contentType string, body []byte) {
	var buffer bytes.Buffer
	form := multipart.NewWriter(&buffer)
	// Writes to a buffer do not fail.
	for _, field := range fields {
		if field.FileName == "" {
			_ = form.WriteField(field.Name, string(field.Value))
			continue
		}
		part, _ := form.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {multipart.FileContentDisposition(field.Name, field.FileName)}, "Content-Type": {field.ContentType},
		})
		_, _ = part.Write(field.Value)
	}
	_ = form.Close()
	return form.FormDataContentType(), buffer.Bytes()
}

// address returns a URL with the input's query after its own.
func (in Input) address(target string) (string, error) {
	u, err := url.Parse(target)
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return "", fmt.Errorf("%q is not an http or https URL, nor a listing's id", target)
	}
	if len(in.Query) == 0 {
		return target, nil
	}
	u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+outbound.EncodeQuery(in.Query), "&")
	return u.String(), nil
}

// HTTPRequest returns the request that sends the input to a URL.
func (in Input) HTTPRequest(method, target string) (request buyer.Request, err error) {
	request = buyer.Request{Method: method, Header: http.Header{}, Body: in.Body}
	if request.URL, err = in.address(target); err != nil {
		return request, err
	}
	maps.Copy(request.Header, in.Header)
	contentType := in.Header.Get("Content-Type")
	switch {
	case in.BodyType == "":
		return request, nil
	case in.BodyType == BodyForm: // the Content-Type must name the multipart boundary
		contentType, request.Body = encodeForm(in.Form)
	case contentType != "":
	case in.BodyType == BodyText:
		contentType = "text/plain; charset=utf-8"
	default:
		contentType = "application/json"
		if request.Body, err = setting.DecodeText(in.Body); err != nil || !jsontext.Value(request.Body).IsValid() {
			return request, ErrNotJSON
		}
	}
	request.Header.Set("Content-Type", contentType)
	return request, nil
}

// ToolRequest returns the call of an MCP tool with the input's body as its arguments.
func (in Input) ToolRequest(server string, tool buyer.Tool) (request buyer.Request, err error) {
	request = buyer.Request{Tool: &tool, Header: in.Header, Body: []byte("{}")}
	if in.BodyType != "" {
		request.Body, err = setting.DecodeText(in.Body)
	}
	if arguments := jsontext.Value(request.Body); err != nil || in.BodyType == BodyText || !arguments.IsValid() || arguments.Kind() != '{' {
		return request, ErrNotArguments
	}
	request.URL, err = in.address(server)
	return request, err
}
