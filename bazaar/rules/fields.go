package rules

import (
	"mime"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	whatwg "github.com/nlnwa/whatwg-url/url"

	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/x402"
)

// Limits on optional metadata. A field past its limit is dropped, and the resource is still listed.
const (
	maxLabelChars       = 32
	maxTags             = 5
	maxDescriptionChars = 1000
	maxMimeTypeChars    = 255
	maxExtraBytes       = 2048
	maxExtensionKeys    = 16
)

// resourceFields is the resource of a payment or a payment demand, whose fields may be of any JSON type.
type resourceFields struct {
	URL         jsontext.Value `json:"url"`
	Description jsontext.Value `json:"description"`
	MimeType    jsontext.Value `json:"mimeType"`
	ServiceName jsontext.Value `json:"serviceName"`
	Tags        jsontext.Value `json:"tags"`
	IconURL     jsontext.Value `json:"iconUrl"`
}

// textOf returns a JSON string's text, and "" for any other value.
func textOf(value jsontext.Value) string {
	var text string
	if value.Kind() != '"' || json.Unmarshal(value, &text, x402.Lenient) != nil {
		return ""
	}
	return text
}

// unset reports whether a seller left a field out, which stock middleware writes as "".
func unset(value jsontext.Value) bool {
	return len(value) == 0 || value.Kind() == 'n' || string(value) == `""`
}

// copyMetadata keeps the valid optional fields in content, and names the others.
func (r resourceFields) copyMetadata(content *Content) (dropped []string) {
	keep := func(name string, value jsontext.Value, clean func(string) string) string {
		kept := clean(textOf(value))
		if kept == "" && !unset(value) {
			dropped = append(dropped, name)
		}
		return kept
	}
	content.ServiceName = keep("serviceName", r.ServiceName, cleanLabel)
	var whole bool
	if content.Tags, whole = cleanTags(r.Tags); !whole {
		dropped = append(dropped, "tags")
	}
	content.IconURL = keep("iconUrl", r.IconURL, cleanIconURL)
	content.Description = keep("description", r.Description, cleanDescription)
	content.MimeType = keep("mimeType", r.MimeType, cleanMimeType)
	return dropped
}

// FitResource shortens or leaves out whatever the catalog would drop from a seller's description.
func FitResource(r x402.Resource) x402.Resource {
	r.Description = cleanDescription(shorten.End(strings.Join(strings.Fields(r.Description), " "), maxDescriptionChars))
	r.ServiceName, r.MimeType, r.IconURL = cleanLabel(r.ServiceName), cleanMimeType(r.MimeType), cleanIconURL(r.IconURL)
	tags, _ := json.Marshal(r.Tags, x402.Lenient) // Strings always encode.
	r.Tags, _ = cleanTags(tags)
	return r
}

// PrintableASCII reports whether text has at most limit characters, all from U+0020 to U+007E.
func PrintableASCII(text string, limit int) bool {
	return len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

func cleanLabel(label string) string {
	if !PrintableASCII(label, maxLabelChars) {
		return ""
	}
	return label
}

func cleanTags(value jsontext.Value) (tags []string, whole bool) {
	var given []jsontext.Value
	if unset(value) || json.Unmarshal(value, &given, x402.Lenient) != nil {
		return nil, unset(value)
	}
	for _, item := range given {
		tag := cleanLabel(textOf(item))
		repeated := slices.ContainsFunc(tags, func(kept string) bool { return strings.EqualFold(kept, tag) })
		if tag != "" && !repeated && len(tags) < maxTags {
			tags = append(tags, tag)
		}
	}
	return tags, len(tags) == len(given)
}

func cleanIconURL(icon string) string {
	if checkURLText(icon) != nil {
		return ""
	}
	parsed, err := whatwg.Parse(icon)
	if err != nil || parsed.Scheme() != "http" && parsed.Scheme() != "https" || parsed.Username() != "" || parsed.Password() != "" {
		return ""
	}
	host := strings.TrimRight(parsed.Hostname(), ".")
	loopback := strings.HasSuffix("."+host, ".localhost") || slices.Contains([]string{"localhost.localdomain", "ip6-localhost", "ip6-loopback"}, host)
	// The parser has already rewritten numeric and hexadecimal hosts as dotted quads.
	if loopback || strings.HasPrefix(host, "[") || strings.Trim(host, "0123456789.") == "" {
		return ""
	}
	return icon
}

func cleanDescription(description string) string {
	words := strings.FieldsFunc(description, func(r rune) bool { return unicode.IsControl(r) || unicode.IsSpace(r) })
	if description = strings.Join(words, " "); utf8.RuneCountInString(description) > maxDescriptionChars {
		return ""
	}
	return description
}

func cleanMimeType(mimeType string) string {
	if !PrintableASCII(mimeType, maxMimeTypeChars) {
		return ""
	}
	if base, _, err := mime.ParseMediaType(mimeType); err != nil || !strings.Contains(base, "/") {
		return ""
	}
	return mimeType
}

var isExtensionKey = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`).MatchString

// cleanExtensionKeys returns the first valid keys of a sorted list, and whether that is all of them.
func cleanExtensionKeys(keys []string) (kept []string, whole bool) {
	for _, key := range keys {
		if isExtensionKey(key) && len(kept) < maxExtensionKeys {
			kept = append(kept, key)
		}
	}
	return kept, len(kept) == len(keys)
}

// cleanOption puts an option's extra in canonical form. If extra is not an object or is too large, it becomes {} and whole is false.
func cleanOption(option x402.Requirements) (clean x402.Requirements, whole bool) {
	given := option.Extra
	option.Extra = jsontext.Value("{}")
	if len(given) == 0 || given.Kind() == 'n' {
		return option, true
	}
	extra := given.Clone()
	if extra.Kind() != '{' || extra.Canonicalize() != nil || len(extra) > maxExtraBytes {
		return option, false
	}
	option.Extra = extra
	return option, true
}
