package openapi

import (
	"bytes"
	"cmp"
	"image"
	"image/jpeg"
	"image/png"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/sdk/x402"
)

// An upload stands for a file in an example.
type upload struct{ mediaType string }

// MarshalText gives a declaration's example the curl spelling of a file.
func (upload) MarshalText() ([]byte, error) { return []byte("@file"), nil }

var suggestsImage = regexp.MustCompile(`(?i)image|photo|picture`).MatchString

// sampleFile makes a small file for a field: an image if its media type or its name asks for one, and otherwise text.
func sampleFile(name, mediaType string) listed.FormField {
	var content bytes.Buffer
	black := image.NewGray(image.Rect(0, 0, 64, 64))
	// Writes to a buffer do not fail.
	switch {
	case strings.HasPrefix(mediaType, "image/jpeg"):
		_ = jpeg.Encode(&content, black, nil)
		return listed.FormField{Name: name, FileName: "example.jpg", ContentType: "image/jpeg", Value: content.Bytes()}
	case suggestsImage(mediaType + name):
		_ = png.Encode(&content, black)
		return listed.FormField{Name: name, FileName: "example.png", ContentType: "image/png", Value: content.Bytes()}
	}
	return listed.FormField{Name: name, FileName: "example.txt", ContentType: "text/plain", Value: []byte("example\n")}
}

// request writes the fields' examples as a request.
func (c call) request() (path string, in listed.Input) {
	segments := strings.Split(c.path, "/")
	for i, segment := range segments {
		segment, _ = c.fill(segment)
		segments[i] = strings.ReplaceAll((&url.URL{Path: segment}).EscapedPath(), "/", "%2F")
	}
	in = listed.Input{Query: url.Values{}, Header: http.Header{}}
	for _, f := range c.parameters {
		switch {
		case f.example == nil:
		case f.in == openapi3.ParameterInQuery:
			addQuery(in.Query, f)
		case f.in == openapi3.ParameterInHeader:
			in.Header.Set(f.name, strings.Join(texts(f.example), ","))
		case f.in == openapi3.ParameterInCookie:
			in.Header.Add("Cookie", (&http.Cookie{Name: f.name, Value: text(f.example)}).String())
		}
	}
	if c.body.example != nil {
		addBody(&in, c.body)
	}
	return strings.Join(segments, "/"), in
}

// addQuery writes a parameter in the style that the file gives it.
func addQuery(query url.Values, f *field) {
	style := cmp.Or(f.parameter.Style, openapi3.SerializationForm)
	exploded := style == openapi3.SerializationForm
	if f.parameter.Explode != nil {
		exploded = *f.parameter.Explode
	}
	members, isObject := f.example.(object)
	switch {
	case f.mediaType != "":
		query.Set(f.name, text(f.example))
	case isObject:
		for name, member := range members {
			if style == openapi3.SerializationDeepObject {
				name = f.name + "[" + name + "]"
			}
			query[name] = texts(member)
		}
	case exploded:
		query[f.name] = texts(f.example)
	default:
		separators := map[string]string{openapi3.SerializationSpaceDelimited: " ", openapi3.SerializationPipeDelimited: "|"}
		query.Set(f.name, strings.Join(texts(f.example), cmp.Or(separators[style], ",")))
	}
}

func addBody(in *listed.Input, body *field) {
	in.Header.Set("Content-Type", body.mediaType)
	members, _ := body.example.(object)
	_, isUpload := body.example.(upload)
	switch in.BodyType = listed.BodyData; {
	case isJSON(body.mediaType):
		in.Body = encode(body.example)
	case body.mediaType == urlencodedForm:
		form := url.Values{}
		for name, member := range members {
			form[name] = texts(member)
		}
		in.Body = []byte(form.Encode())
	case body.mediaType == multipartForm:
		in.BodyType = listed.BodyForm
		for name, member := range sorted(members) {
			in.Form = append(in.Form, formFields(body, name, member)...)
		}
	case isUpload:
		file := sampleFile("", body.mediaType)
		if in.Body = file.Value; strings.Contains(body.mediaType, "*") {
			in.Header.Set("Content-Type", file.ContentType)
		}
	default:
		in.Body = []byte(text(body.example))
	}
}

func formFields(body *field, name string, member any) (fields []listed.FormField) {
	for _, item := range items(member) {
		file, isUpload := item.(upload)
		// The file's example of a whole form can only name its files.
		if !isUpload && !isFile(schemaOf(body.schema.Properties[name])) {
			fields = append(fields, listed.FormField{Name: name, Value: []byte(text(item))})
			continue
		}
		if encoding := body.encoding[name]; encoding != nil {
			file.mediaType = cmp.Or(encoding.ContentType, file.mediaType)
		}
		fields = append(fields, sampleFile(name, file.mediaType))
	}
	return fields
}

// items returns the items of an array, and any other value as the only item.
func items(value any) []any {
	if array, ok := value.([]any); ok || value == nil {
		return array
	}
	return []any{value}
}

func text(value any) string { return x402.PlainText(encode(value)) }

func texts(value any) (all []string) {
	for _, item := range items(value) {
		all = append(all, text(item))
	}
	return all
}
