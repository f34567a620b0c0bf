package openapi

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/setting"
)

// maxFileBytes is several times the size of the largest public APIs' files.
const maxFileBytes = 64 << 20

// load parses a file and resolves its references. It does not validate the file,
// since generators break small rules that do not matter here.
func load(file string) (*openapi3.T, error) {
	if strings.Contains(file, "://") {
		return nil, fmt.Errorf("%s is a URL; save it as a file first", file)
	}
	text, err := readText(os.Open(file))
	if err != nil {
		return nil, err
	}
	loader := openapi3.NewLoader()
	loader.ReadFromURIFunc = func(_ *openapi3.Loader, location *url.URL) ([]byte, error) {
		if location.Scheme != "" || location.Host != "" {
			return nil, errors.New("references are not fetched from the network; save what it names beside this file")
		}
		if location.Path == filepath.Base(file) {
			return text, nil // The file may be a pipe, which can be read only once.
		}
		// What a reference names gets published, so it may not lead out of the file's folder.
		return readText(os.OpenInRoot(filepath.Dir(file), filepath.FromSlash(location.Path)))
	}
	document, err := loader.LoadFromDataWithPath(text, &url.URL{Path: filepath.Base(file)})
	switch {
	case err != nil && strings.Contains(err.Error(), "into string field"):
		return nil, fmt.Errorf("%s cannot be read as OpenAPI: %w; put the value in quotes", file, err)
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read as OpenAPI: %w", file, err)
	case document.Extensions["swagger"] != nil:
		return nil, fmt.Errorf("%s is Swagger 2.0; convert it to OpenAPI 3.0 or 3.1", file)
	case !strings.HasPrefix(document.OpenAPI, "3."):
		return nil, fmt.Errorf("%s is not OpenAPI 3.0 or 3.1: its field openapi is %q", file, document.OpenAPI)
	}
	return document, nil
}

func readText(file *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over %d MiB", file.Name(), maxFileBytes>>20)
	}
	if data, err = setting.DecodeText(data); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	// The loader would let the last of two members win, and the first may be the one with the price.
	if err := jsontext.NewDecoder(bytes.NewReader(data)).SkipValue(); errors.Is(err, jsontext.ErrDuplicateName) {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return data, nil
}
