package openapi

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

const priceKey = "x-price"

var isDecimal = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?$`).MatchString

// price returns the first x-price among an operation's extensions, its path's and the file's.
func price(levels ...map[string]any) (string, error) {
	for _, extensions := range levels {
		for key := range extensions {
			// A misspelt key would silently sell the operation at another price.
			if key != priceKey && slices.Contains([]string{priceKey, "x_price", "xprice", "price"}, strings.ToLower(key)) {
				return "", fmt.Errorf("write %s as %s", key, priceKey)
			}
		}
		value, given := extensions[priceKey]
		if !given {
			continue
		}
		text := fmt.Sprint(value)
		if number, ok := value.(float64); ok {
			text = strconv.FormatFloat(number, 'f', -1, 64)
		}
		switch {
		case strings.EqualFold(text, "free"), isDecimal(text) && strings.Trim(text, "0.") == "":
			return "0", nil
		case !isDecimal(text):
			return "", fmt.Errorf(`%s is %s; write an amount such as 0.01, or "free"`, priceKey, encode(value))
		}
		return text, nil
	}
	return "", nil
}

// misplacedPrice returns where an x-price stands that would silently be ignored, as one that is indented too far is.
func misplacedPrice(document *openapi3.T, source *openapi3.Operation) string {
	places := map[string]map[string]any{"paths": document.Paths.Extensions}
	if document.Info != nil {
		places["info"] = document.Info.Extensions
	}
	if body := source.RequestBody; body != nil && body.Value != nil {
		places["requestBody"] = body.Value.Extensions
	}
	if source.Responses != nil {
		places["responses"] = source.Responses.Extensions
	}
	for status, response := range source.Responses.Map() {
		if response != nil && response.Value != nil {
			places["responses."+status] = response.Value.Extensions
		}
	}
	for place, extensions := range sorted(places) {
		if _, given := extensions[priceKey]; given {
			return place
		}
	}
	return ""
}
