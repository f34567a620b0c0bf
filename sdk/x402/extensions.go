package x402

import "strings"

// ExtensionResponses is what a seller acts on in [HeaderExtensionResponses].
type ExtensionResponses struct {
	Bazaar struct {
		Status         string `json:"status"`
		Code           string `json:"code"`
		RejectedReason string `json:"rejectedReason"`
	} `json:"bazaar"`
	Souk struct {
		Settlement struct {
			Repeat  bool `json:"repeat"`  // this idempotency key has been given the success before
			InDoubt bool `json:"inDoubt"` // this call is pending, and may have taken the success without giving it
		} `json:"settlement"`
	} `json:"souk"`
}

// ReadExtensionResponses returns as much as can be read of the header, which is optional.
func ReadExtensionResponses(header string) (responses ExtensionResponses) {
	if header != "" {
		_ = DecodeHeader(header, &responses, Lenient)
	}
	return responses
}

// NestSchema rewrites the references in a decoded JSON Schema, so that
// they still resolve once it is placed at root, such as "#/properties/body".
func NestSchema(schema any, root string) {
	switch schema := schema.(type) {
	case []any:
		for _, item := range schema {
			NestSchema(item, root)
		}
	case map[string]any:
		for keyword, value := range schema {
			text, isText := value.(string)
			switch {
			case isText && keyword == "$id":
				delete(schema, keyword)
			case isText && keyword == "$ref" && (text == "#" || strings.HasPrefix(text, "#/")):
				schema[keyword] = root + text[1:]
			default:
				NestSchema(value, root)
			}
		}
	}
}
