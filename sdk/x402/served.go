package x402

// HeaderServed is Souk's own header on POST /settle, and other facilitators ignore it. It holds a [Served], encoded as the protocol's headers are.
//
// It is the word of whoever calls /settle, and a buyer can make that call. So the books
// count it as the seller's word only if the call also had the seller's API key.
const HeaderServed = "Souk-Served"

// MaxServedBytes is the longest [HeaderServed] that is sent or kept.
const MaxServedBytes = 4096

// Served names what a seller really served for a payment, for its books. It never affects the payment or the catalog.
type Served struct {
	Method string `json:"method,omitempty"` // of an HTTP request
	URL    string `json:"url"`              // absolute; the books drop any query
	Route  string `json:"route,omitempty"`  // the template of the URL's path, such as /weather/:city
	Tool   string `json:"tool,omitempty"`   // an MCP tool's name
}

// Header returns the value of [HeaderServed], or "" if s has no URL or is too long.
func (s Served) Header() string {
	value, err := EncodeHeader(s, Lenient)
	if err != nil || s.URL == "" || len(value) > MaxServedBytes {
		return ""
	}
	return value
}

// KeptServed returns the request's [HeaderServed] as a facilitator stores it: nil if there is none, or it is too long.
func (r *Request) KeptServed() []byte {
	if r.Served == "" || len(r.Served) > MaxServedBytes {
		return nil
	}
	return []byte(r.Served)
}
