package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/buyer"
)

// inputFlags say what a paid request carries.
type inputFlags struct {
	Params      []string `name:"param" sep:"none" placeholder:"NAME=VALUE" help:"A path parameter of a listing. May be repeated."`
	Query       []string `sep:"none" placeholder:"NAME=VALUE" help:"A query parameter. May be repeated."`
	Headers     []string `name:"header" short:"H" sep:"none" placeholder:"'NAME: VALUE'" help:"A request header. May be repeated."`
	Data        string   `short:"d" help:"Request body, JSON unless a header says otherwise. @FILE reads a file, and @- standard input."`
	Text        *string  `placeholder:"TEXT" help:"A plain text body, sent as it is written."`
	Form        []string `short:"F" sep:"none" placeholder:"NAME=VALUE" help:"A field of a multipart form. NAME=@FILE uploads a file. May be repeated."`
	FormStrings []string `name:"form-string" sep:"none" placeholder:"NAME=VALUE" help:"Like --form, but never reads a file."`
}

// The body types of the bazaar extension, and one for --data, whose Content-Type may be anything.
const (
	bodyJSON = "json"
	bodyText = "text"
	bodyForm = "form-data"
	bodyData = "data"
)

// An input is a request without its address: from the flags, or a listing's example.
type input struct {
	params, query url.Values
	header        http.Header
	bodyType      string // empty without a body
	body          []byte
	form          []formField
}

type formField struct {
	name  string
	value []byte
	// fileName and contentType are set for an upload.
	fileName, contentType string
}

func (f inputFlags) input() (in input, err error) {
	if in.params, err = readPairs("--param", f.Params); err != nil {
		return in, err
	}
	if in.query, err = readPairs("--query", f.Query); err != nil {
		return in, err
	}
	in.header = http.Header{}
	for _, header := range f.Headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return in, setting.Errorf("--header", "write it as 'Name: value'")
		}
		in.header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}

	switch hasData, hasText, hasForm := f.Data != "", f.Text != nil, len(f.Form)+len(f.FormStrings) > 0; {
	case hasData && hasText || hasForm && (hasData || hasText):
		err = setting.Errorf("--data, --text and --form", "a request has one body, so give only one of them")
	case hasData:
		in.bodyType = bodyData
		in.body, err = readArgument("--data", f.Data)
	case hasText:
		in.bodyType, in.body = bodyText, []byte(*f.Text)
	case hasForm:
		in.bodyType = bodyForm
		in.form, err = f.formFields()
	}
	return in, err
}

func cutPair(flag, pair string) (name, value string, err error) {
	name, value, ok := strings.Cut(pair, "=")
	if !ok || name == "" {
		return "", "", setting.Errorf(flag, "write it as NAME=VALUE")
	}
	return name, value, nil
}

func readPairs(flag string, pairs []string) (url.Values, error) {
	values := url.Values{}
	for _, pair := range pairs {
		name, value, err := cutPair(flag, pair)
		if err != nil {
			return nil, err
		}
		values.Add(name, value)
	}
	return values, nil
}

// readArgument returns an argument's own text, or what @FILE or @- names.
func readArgument(flag, argument string) (data []byte, err error) {
	switch path, isFile := strings.CutPrefix(argument, "@"); {
	case !isFile:
		return []byte(argument), nil
	case path == "-":
		data, err = io.ReadAll(os.Stdin)
	default:
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, setting.Errorf(flag, "%w", err)
	}
	return data, nil
}

// formFields puts the text fields first, where servers that stream an upload look for them.
func (f inputFlags) formFields() ([]formField, error) {
	var fields, files []formField
	for i, pair := range slices.Concat(f.FormStrings, f.Form) {
		flag := "--form"
		if i < len(f.FormStrings) {
			flag = "--form-string"
		}
		name, value, err := cutPair(flag, pair)
		if err != nil {
			return nil, err
		}
		if flag == "--form-string" || !strings.HasPrefix(value, "@") {
			fields = append(fields, formField{name: name, value: []byte(value)})
			continue
		}
		source, contentType, _ := strings.Cut(value, ";type=")
		content, err := readArgument("--form", source)
		if err != nil {
			return nil, err
		}
		files = append(files, formField{
			name: name, value: content, fileName: filepath.Base(source[1:]),
			contentType: cmp.Or(contentType, mime.TypeByExtension(filepath.Ext(source)), "application/octet-stream"),
		})
	}
	return append(fields, files...), nil
}

func encodeForm(fields []formField) (contentType string, body []byte) {
	var buffer bytes.Buffer
	form := multipart.NewWriter(&buffer)
	// Writes to a buffer do not fail.
	for _, field := range fields {
		if field.fileName == "" {
			_ = form.WriteField(field.name, string(field.value))
			continue
		}
		part, _ := form.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {multipart.FileContentDisposition(field.name, field.fileName)}, "Content-Type": {field.contentType},
		})
		_, _ = part.Write(field.value)
	}
	_ = form.Close()
	return form.FormDataContentType(), buffer.Bytes()
}

// address returns a URL with the input's query after its own.
func (in input) address(target string) (string, error) {
	u, err := url.Parse(target)
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return "", fmt.Errorf("%q is not an http or https URL, nor a listing's id", target)
	}
	if len(in.query) == 0 {
		return target, nil
	}
	// Not every server reads + as a space.
	query := strings.ReplaceAll(in.query.Encode(), "+", "%20")
	u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+query, "&")
	return u.String(), nil
}

func (in input) httpRequest(method, target string) (request buyer.Request, err error) {
	request = buyer.Request{Method: method, Header: http.Header{}, Body: in.body}
	if request.URL, err = in.address(target); err != nil {
		return request, err
	}
	maps.Copy(request.Header, in.header)
	contentType := in.header.Get("Content-Type")
	switch {
	case in.bodyType == "":
		return request, nil
	case in.bodyType == bodyForm: // the Content-Type must name the multipart boundary
		contentType, request.Body = encodeForm(in.form)
	case contentType != "":
	case in.bodyType == bodyText:
		contentType = "text/plain; charset=utf-8"
	default:
		contentType = "application/json"
		if request.Body, err = setting.DecodeText(in.body); err != nil || !jsontext.Value(request.Body).IsValid() {
			return request, setting.Errorf("--data", "it is not JSON; to send something else, use --text or --form, or name its Content-Type with --header")
		}
	}
	request.Header.Set("Content-Type", contentType)
	return request, nil
}

func (in input) toolRequest(server string, tool buyer.Tool) (request buyer.Request, err error) {
	request = buyer.Request{Tool: &tool, Header: in.header, Body: []byte("{}")}
	if in.bodyType != "" {
		request.Body, err = setting.DecodeText(in.body)
	}
	if arguments := jsontext.Value(request.Body); err != nil || in.bodyType == bodyText || !arguments.IsValid() || arguments.Kind() != '{' {
		return request, setting.Errorf("--data", "a tool takes its arguments here, as a JSON object")
	}
	request.URL, err = in.address(server)
	return request, err
}
