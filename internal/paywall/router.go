package paywall

import (
	"math/big"
	"net/http"
	"slices"
	"strings"
)

// A router gives each request to the route whose price it must pay.
//
// The upstream routes the request again, by rules that we do not know. So a request
// is refused if any common server might take it for a dearer route than we do.
type router struct {
	routes []*route
	// other takes what is not in the file, at otherPrice. If it is nil, that is refused.
	other      http.Handler
	otherPrice *big.Rat
}

func (t *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, ok := readPath(r.URL)
	if !ok {
		refuse(w, errAmbiguousPath)
		return
	}
	if hasMethodField(r.URL.RawQuery) {
		refuse(w, errMethodField)
		return
	}
	t = t.near(p)
	found := t.find(r.Method, p)
	switch {
	case found == nil && t.other != nil && !t.belowDearerRoute(p):
		t.other.ServeHTTP(w, r)
	case found == nil:
		t.refuseUnknown(w, p)
	case t.resemblesDearerRoute(found, p):
		refuse(w, errAmbiguousPath)
	case r.Method == http.MethodPost && t.dearerByOtherMethod(found, p):
		serveWithoutMethodField(found.handler, w, r)
	default:
		found.handler.ServeHTTP(w, r)
	}
}

// near leaves out the routes that cannot match a path, so that few regular expressions run however large the API is.
func (t *router) near(p path) *router {
	near := &router{other: t.other, otherPrice: t.otherPrice}
	for _, r := range t.routes {
		if r.mayMatch(p) {
			near.routes = append(near.routes, r)
		}
	}
	return near
}

// find returns the most specific route that matches. If several are, it returns the dearest.
func (t *router) find(method string, p path) (found *route) {
	var matching []*route
	for _, r := range t.routes {
		if r.method == method && r.matches(p) {
			matching = append(matching, r)
		}
	}
	for _, r := range matching {
		beaten := slices.ContainsFunc(matching, func(other *route) bool { return other.moreSpecificThan(r) })
		if !beaten && (found == nil || r.dearerThan(found.price)) {
			found = r
		}
	}
	// Many servers answer HEAD by running GET, so it is only as free as that is.
	if found == nil && method == http.MethodHead {
		if get := t.find(http.MethodGet, p); get != nil && get.price.Sign() == 0 {
			return get
		}
	}
	return found
}

// resemblesDearerRoute is true of /reports/EXPORT, if /reports/export costs more than /reports/{id}.
func (t *router) resemblesDearerRoute(found *route, p path) bool {
	return slices.ContainsFunc(t.routes, func(r *route) bool {
		sameMethod := r.method == found.method || r.method == http.MethodGet && found.method == http.MethodHead
		// Some servers choose by the path alone, and let its handler take any method.
		competes := sameMethod && !found.asSpecificAs(r) || r.moreSpecificThan(found)
		return competes && r.lenient.MatchString(p.folded) && r.dearerThan(found.price)
	})
}

func (t *router) dearerByOtherMethod(found *route, p path) bool {
	return slices.ContainsFunc(t.routes, func(r *route) bool {
		return r.method != found.method && r.lenient.MatchString(p.folded) && r.dearerThan(found.price)
	})
}

func (t *router) belowDearerRoute(p path) bool {
	return slices.ContainsFunc(t.routes, func(r *route) bool { return r.subtree.MatchString(p.folded) && r.dearerThan(t.otherPrice) })
}

func (t *router) refuseUnknown(w http.ResponseWriter, p path) {
	var allowed []string
	for _, r := range t.routes {
		if r.matches(p) && !slices.Contains(allowed, r.method) {
			allowed = append(allowed, r.method)
		}
	}
	if allowed == nil {
		refuse(w, errNoRoute)
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	refuse(w, errMethod)
}
