package publish

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/openapi"
	"github.com/souk402/souk/sdk/buyer"
)

// A State says how far a route is from being listed.
type State string

// The states of a route.
const (
	Unchecked State = "unchecked"
	Free      State = "free"
	Skipped   State = "skipped"
	Failed    State = "failed"
	// Unlisted means that it is in order, and is to be paid.
	Unlisted State = "unlisted"
	// Deferred means that it is in order, but a payment now might not list it.
	Deferred State = "deferred"
	// Pending means that it needs no payment, and waits for the Bazaar.
	Pending   State = "pending"
	Published State = "published"
)

// A Route is one operation of the API.
type Route struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	State  State  `json:"state"`
	// Reason says why it is not published, and what to do.
	Reason string `json:"reason,omitzero"`
	// Resource is the URL or template under which it is listed.
	Resource string    `json:"resource,omitzero"`
	Price    string    `json:"price,omitzero"`
	Listing  uuid.UUID `json:"listingId,omitzero"`
	// Transaction is set if this run paid for the route.
	Transaction string `json:"transaction,omitzero"`
	// Unconfirmed is set if this run sent a payment that may yet land.
	Unconfirmed bool `json:"unconfirmed,omitzero"`

	request buyer.Request
	// placeholders names the inputs of the request that are made up.
	placeholders []string
	repay        bool

	offer buyer.Offer
	// owners are the accounts that the route's 402 pays. The first is the offer's.
	owners []string
	// preflight is the Bazaar's latest answer.
	preflight bazaar.Preflight
	// paidIn is the transaction, of this run or an earlier one, whose listing is awaited.
	paidIn string
	// refusedBefore dates the Bazaar's last refusal before that payment, so that a later one is known to be about it.
	refusedBefore time.Time
}

func (r *Route) String() string { return r.Method + " " + r.Path }

// MayChangeState reports whether the route is yet to be called, with a method that is not safe.
func (r *Route) MayChangeState() bool { return r.State == Unchecked && !r.safe() }

func (r *Route) safe() bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// madeUpTarget names a made-up input that may say which record the route changes, as the 1 in DELETE /users/1 does.
func (r *Route) madeUpTarget() string {
	for _, name := range r.placeholders {
		if r.Method == http.MethodDelete || !r.safe() && strings.HasPrefix(name, "path.") {
			return name
		}
	}
	return ""
}

// Skip leaves the route out.
func (r *Route) Skip(reason string) { r.set(Skipped, "%s", reason) }

func (r *Route) set(state State, format string, args ...any) {
	r.State, r.Reason = state, fmt.Sprintf(format, args...)
}

func (r *Route) fail(problem bazaar.Problem) { r.set(Failed, "%s %s", problem.Error(), problem.Fix) }

// In returns the routes that are in one of the states.
func In(routes []*Route, states ...State) []*Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r *Route) bool { return !slices.Contains(states, r.State) })
}

// A Selection names routes, each by its path or by its method and path, such as "POST /items/{id}".
type Selection struct {
	// Delete names the DELETE routes that may be called.
	Delete []string
	Skip   []string
	// Repay names routes to pay although an earlier payment did not get them published.
	Repay []string
}

// Select returns a route for each operation of the API at a base URL. It calls none of them.
func Select(baseURL string, operations []openapi.Operation, selection Selection) (routes []*Route, _ error) {
	for _, name := range slices.Concat(selection.Delete, selection.Skip, selection.Repay) {
		// A misspelt name would let a route be called that was meant to be skipped.
		if !slices.ContainsFunc(operations, func(o openapi.Operation) bool { return names([]string{name}, o) }) {
			return nil, fmt.Errorf("the file has no route %q; write it as in %q", name, operations[0])
		}
	}
	for _, o := range operations {
		r := &Route{Method: o.Method, Path: o.Path, State: Unchecked, placeholders: o.Placeholders, repay: names(selection.Repay, o)}
		var noExample error
		// The URL may end with the path of the file's server, which each operation's path starts with.
		switch r.request, noExample = o.ExampleRequest(strings.TrimSuffix(strings.TrimSuffix(baseURL, "/"), o.BasePath)); {
		case o.Free():
			r.State = Free
		case names(selection.Skip, o):
			r.Skip("It is named by --skip.")
		case !rules.ValidMethod(o.Method):
			r.Skip("A Bazaar lists no such method.")
		case o.Method == http.MethodDelete && !names(selection.Delete, o):
			r.Skip("A DELETE route is called only if --delete names it.")
		case noExample != nil:
			r.set(Failed, "%v", noExample)
		case r.madeUpTarget() != "":
			r.set(Failed, "A made-up value could change a real record. In the file, add an example of %s that is safe to use.", r.madeUpTarget())
		}
		routes = append(routes, r)
	}
	return routes, nil
}

func names(list []string, o openapi.Operation) bool {
	return slices.ContainsFunc(list, func(name string) bool {
		method, path, _ := strings.Cut(name, " ")
		return name == o.Path || strings.EqualFold(method, o.Method) && strings.TrimSpace(path) == o.Path
	})
}
