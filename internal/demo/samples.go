package demo

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/seller"
)

type object = map[string]any

// A sample is a made-up paid route.
type sample struct {
	name, description string
	tags              []string
	method, path      string
	price             string
	inputs            []input
	output            jsontext.Value
	options           []seller.Option
	handler           http.HandlerFunc // of text; the default answers with the output
	claimsDomain      bool
}

type input struct{ name, description, example string }

// The first three samples later raise their price, change their payee and stop selling, in that order.
var samples = []sample{
	{
		name: "Weather Forecast", description: "Hourly weather forecast for any city: temperature, rain and wind for the next two days.",
		tags: []string{"weather", "forecast"}, method: http.MethodGet, path: "/forecast", price: "0.005", claimsDomain: true,
		inputs: []input{{"city", "Name of the city", "Oslo"}},
		output: jsontext.Value(`{"city":"Oslo","celsius":4,"rainMillimetres":0.2}`),
	},
	{
		name: "Translator", description: "Translates text between forty languages, and detects the language it is written in.",
		tags: []string{"translation", "language"}, method: http.MethodPost, path: "/translate", price: "0.005",
		inputs: []input{{"text", "The text to translate", "Good morning"}, {"to", "Target language code", "sw"}},
		output: jsontext.Value(`{"text":"Habari za asubuhi","from":"en"}`),
	},
	{
		name: "Flight Status", description: "Departure, arrival, gate and delay of a scheduled flight.",
		tags: []string{"travel", "flights"}, method: http.MethodGet, path: "/flights", price: "0.02",
		inputs: []input{{"number", "The flight number", "XY123"}},
		output: jsontext.Value(`{"number":"XY123","status":"on time","gate":"B4"}`),
	},
	{
		name: "Exchange Rates", description: "Current foreign exchange rate between two currencies.",
		tags: []string{"finance", "currency"}, method: http.MethodGet, path: "/rates", price: "0.001",
		inputs: []input{{"base", "Currency to convert from", "USD"}, {"quote", "Currency to convert to", "KES"}},
		output: jsontext.Value(`{"base":"USD","quote":"KES","rate":"129.2"}`),
	},
	{
		name: "Geocoder", description: "Turns a street address or place name into latitude and longitude.",
		tags: []string{"maps", "geocoding"}, method: http.MethodGet, path: "/geocode", price: "0.002",
		inputs: []input{{"address", "Street address or place name", "Marrakesh"}},
		output: jsontext.Value(`{"latitude":31.63,"longitude":-8.01}`),
	},
	{
		name: "Invoice Reader", description: "Extracts the supplier, dates, line items and totals from the text of an invoice.",
		tags: []string{"documents", "accounting"}, method: http.MethodPost, path: "/invoices/read", price: "0.05",
		inputs: []input{{"text", "The invoice as plain text", "Invoice 17, total 120.00 EUR"}},
		output: jsontext.Value(`{"number":"17","total":"120.00","currency":"EUR"}`),
	},
}

func (s sample) route() seller.Route {
	example, properties := object{}, object{}
	for _, in := range s.inputs {
		example[in.name] = in.example
		properties[in.name] = object{"type": "string", "description": in.description}
	}
	route := seller.Route{
		Method: s.method, Path: s.path, Price: s.price, Options: s.options,
		Description: s.description, Tags: s.tags, MimeType: "application/json", Output: seller.Shape{Example: s.output},
	}
	if s.handler != nil {
		route.MimeType, route.Output = "text/plain", seller.Shape{}
	}
	input := seller.Shape{Schema: object{"type": "object", "properties": properties}, Example: example}
	if s.method == http.MethodPost {
		route.Body = input
	} else {
		route.Query = input
	}
	return route
}

func (s sample) serve(w http.ResponseWriter, r *http.Request) {
	if s.handler != nil {
		s.handler(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(s.output)
}
