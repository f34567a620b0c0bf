package demo

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
)

type object = map[string]any

// A sample is a made-up paid route.
type sample struct {
	name, description string
	tags              []string
	method, path      string
	amount            string // in base units
	inputs            []input
	output            jsontext.Value
	claimsDomain      bool
}

type input struct{ name, description, example string }

// The first three samples later raise their price, change their payee and stop selling, in that order.
var samples = []sample{
	{
		name: "Weather Forecast", description: "Hourly weather forecast for any city: temperature, rain and wind for the next two days.",
		tags: []string{"weather", "forecast"}, method: http.MethodGet, path: "/forecast", amount: "50000", claimsDomain: true,
		inputs: []input{{"city", "Name of the city", "Oslo"}},
		output: jsontext.Value(`{"city":"Oslo","celsius":4,"rainMillimetres":0.2}`),
	},
	{
		name: "Translator", description: "Translates text between forty languages, and detects the language it is written in.",
		tags: []string{"translation", "language"}, method: http.MethodPost, path: "/translate", amount: "50000",
		inputs: []input{{"text", "The text to translate", "Good morning"}, {"to", "Target language code", "sw"}},
		output: jsontext.Value(`{"text":"Habari za asubuhi","from":"en"}`),
	},
	{
		name: "Flight Status", description: "Departure, arrival, gate and delay of a scheduled flight.",
		tags: []string{"travel", "flights"}, method: http.MethodGet, path: "/flights", amount: "200000",
		inputs: []input{{"number", "The flight number", "XY123"}},
		output: jsontext.Value(`{"number":"XY123","status":"on time","gate":"B4"}`),
	},
	{
		name: "Exchange Rates", description: "Current foreign exchange rate between two currencies.",
		tags: []string{"finance", "currency"}, method: http.MethodGet, path: "/rates", amount: "10000",
		inputs: []input{{"base", "Currency to convert from", "USD"}, {"quote", "Currency to convert to", "KES"}},
		output: jsontext.Value(`{"base":"USD","quote":"KES","rate":"129.2"}`),
	},
	{
		name: "Geocoder", description: "Turns a street address or place name into latitude and longitude.",
		tags: []string{"maps", "geocoding"}, method: http.MethodGet, path: "/geocode", amount: "20000",
		inputs: []input{{"address", "Street address or place name", "Marrakesh"}},
		output: jsontext.Value(`{"latitude":31.63,"longitude":-8.01}`),
	},
	{
		name: "Invoice Reader", description: "Extracts the supplier, dates, line items and totals from the text of an invoice.",
		tags: []string{"documents", "accounting"}, method: http.MethodPost, path: "/invoices/read", amount: "500000",
		inputs: []input{{"text", "The invoice as plain text", "Invoice 17, total 120.00 EUR"}},
		output: jsontext.Value(`{"number":"17","total":"120.00","currency":"EUR"}`),
	},
}

// declaration is the sample's bazaar extension.
func (s sample) declaration() object {
	example, properties := object{}, object{}
	for _, in := range s.inputs {
		example[in.name] = in.example
		properties[in.name] = object{"type": "string", "description": in.description}
	}
	request, place := object{"type": "http", "method": s.method}, "queryParams"
	if s.method == http.MethodPost {
		request["bodyType"], place = "json", "body"
	}
	request[place] = example
	return object{
		"info": object{"input": request, "output": object{"type": "json", "example": s.output}},
		"schema": object{
			"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "required": []string{"input"},
			"properties": object{"input": object{
				"type": "object", "required": []string{"type", "method"},
				"properties": object{place: object{"type": "object", "properties": properties}},
			}},
		},
	}
}
