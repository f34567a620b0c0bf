package seller

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// A Route is a paid HTTP route. Only Price is required, and the rest describes it to buyers.
type Route struct {
	Method string // the default is GET
	// Path is the whole path as buyers see it, with parameters as {city} or :city. It routes nothing.
	Path string
	// URL replaces the request's own in the demand for payment.
	URL string

	Price   string   // in the asset's units, such as "0.01"
	Options []Option // in order of preference; the default is one, exact
	// TimeoutSeconds is how long a buyer's authorization lasts, and so how long the handler may take. The default is 300.
	TimeoutSeconds int

	Description string
	MimeType    string // of the answer
	Tags        []string

	PathParams, Query, Body, Output Shape
	BodyType                        string // "json", which is the default, "form-data" or "text"

	// Declaration is a ready-made bazaar extension, which is sent in place of one made from the shapes.
	Declaration jsontext.Value
	// Unlisted keeps the route out of Bazaars.
	Unlisted bool

	// WriteRefusal writes the status and body of a refusal, whose x402 headers are set already.
	// The default body is {"error": code, "message": message}.
	WriteRefusal func(http.ResponseWriter, *Refusal)
}

func (r Route) name() string { return r.Method + " " + r.Path }

var listedMethods = []string{http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodPost, http.MethodPut, http.MethodPatch}

func (r Route) check() error {
	switch {
	case r.Path != "" && r.Path[0] != '/':
		return errors.New("the path must start with a slash")
	case !r.Unlisted && !slices.Contains(listedMethods, r.Method):
		return fmt.Errorf("a Bazaar lists only the methods %v", listedMethods)
	case !slices.Contains([]string{"", "json", "form-data", "text"}, r.BodyType):
		return errors.New("the body's type must be json, form-data or text")
	}
	return nil
}

// Handler sells next. Every request that reaches it must pay, whatever its method and path.
// An answer is successful, and so is charged for, if its status is below 400.
func (s *Seller) Handler(route Route, next http.Handler) (http.Handler, error) {
	route.Method = cmp.Or(route.Method, http.MethodGet)
	h := &handler{url: route.URL, template: route.template(), next: next, writeRefusal: route.WriteRefusal}
	if h.writeRefusal == nil {
		h.writeRefusal = writeRefusal
	}
	var extensions jsontext.Value
	err := route.check()
	if err == nil && !route.Unlisted {
		extensions, err = s.declareRoute(route)
	}
	if err == nil {
		resource := x402.Resource{Description: route.Description, MimeType: route.MimeType, Tags: route.Tags}
		h.offer, err = s.newOffer(route.Price, route.Options, route.TimeoutSeconds, resource, extensions)
	}
	if err != nil {
		return nil, fmt.Errorf("sell %s: %w", route.name(), err)
	}
	return h, nil
}

type handler struct {
	*offer
	url, template string
	next          http.Handler
	writeRefusal  func(http.ResponseWriter, *Refusal)
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sale, refusal := h.admit(r)
	switch {
	case refusal != nil:
	case sale.closes:
		refusal = serve(sale, http.HandlerFunc(answerClosed), w, r)
	default:
		refusal = serve(sale, h.next, w, r)
	}
	if refusal != nil {
		h.refuse(w, r, refusal)
	}
}

func (h *handler) admit(r *http.Request) (*Sale, *Refusal) {
	header := r.Header.Get(x402.HeaderPaymentSignature)
	if header == "" {
		return nil, errUnpaid
	}
	payment, err := x402.DecodeBase64(header)
	if err != nil {
		return nil, errUnreadable
	}
	return h.begin(r.Context(), payment, x402.Served{Method: r.Method, URL: h.urlOf(r), Route: h.template}, r.URL.RawQuery)
}

// urlOf leaves out the query, which is the buyer's own business.
func (h *handler) urlOf(r *http.Request) string {
	if h.url != "" {
		return h.url
	}
	// Unlike r.URL, RequestURI still has any prefix that a router has stripped.
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if !strings.HasPrefix(path, "/") {
		path = r.URL.EscapedPath()
	}
	switch origin := h.seller.config.URL; {
	case origin != "":
		return origin + path
	case r.TLS != nil || strings.HasPrefix(r.Header.Get("X-Forwarded-Proto"), "https"):
		return "https://" + r.Host + path
	}
	return "http://" + r.Host + path
}

func (h *handler) refuse(w http.ResponseWriter, r *http.Request, refusal *Refusal) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	if refusal.Status == http.StatusPaymentRequired {
		header.Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString(h.demand(h.urlOf(r), refusal.Code, refusal.corrected)))
	}
	if refusal.settlement != nil {
		header.Set(x402.HeaderPaymentResponse, encodeSettlement(refusal.settlement))
	}
	h.writeRefusal(w, refusal)
}

func encodeSettlement(settlement *x402.SettleResponse) string {
	value, _ := x402.EncodeHeader(settlement, x402.Lenient) // Strings always encode.
	return value
}

func writeRefusal(w http.ResponseWriter, refusal *Refusal) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	// An error means that the buyer has gone.
	_ = json.MarshalWrite(w, &struct {
		Code    string `json:"error"`
		Message string `json:"message,omitempty"`
	}{refusal.Code, refusal.Message}, x402.Lenient)
}
