package cli

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/setting"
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

func (f inputFlags) input() (in listed.Input, err error) {
	if in.Params, err = readPairs("--param", f.Params); err != nil {
		return in, err
	}
	if in.Query, err = readPairs("--query", f.Query); err != nil {
		return in, err
	}
	in.Header = http.Header{}
	for _, header := range f.Headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return in, setting.Errorf("--header", "write it as 'Name: value'")
		}
		in.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}

	switch hasData, hasText, hasForm := f.Data != "", f.Text != nil, len(f.Form)+len(f.FormStrings) > 0; {
	case hasData && hasText || hasForm && (hasData || hasText):
		err = setting.Errorf("--data, --text and --form", "a request has one body, so give only one of them")
	case hasData:
		in.BodyType = listed.BodyData
		in.Body, err = readArgument("--data", f.Data)
	case hasText:
		in.BodyType, in.Body = listed.BodyText, []byte(*f.Text)
	case hasForm:
		in.BodyType = listed.BodyForm
		in.Form, err = f.formFields()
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
func (f inputFlags) formFields() ([]listed.FormField, error) {
	var fields, files []listed.FormField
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
			fields = append(fields, listed.FormField{Name: name, Value: []byte(value)})
			continue
		}
		source, contentType, _ := strings.Cut(value, ";type=")
		content, err := readArgument("--form", source)
		if err != nil {
			return nil, err
		}
		files = append(files, listed.FormField{
			Name: name, Value: content, FileName: filepath.Base(source[1:]),
			ContentType: cmp.Or(contentType, mime.TypeByExtension(filepath.Ext(source)), "application/octet-stream"),
		})
	}
	return append(fields, files...), nil
}
