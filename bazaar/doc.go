// Package bazaar decides what a settled payment does to the catalog.
//
// Everything in a payment is echoed by the buyer, so a settlement only
// proposes: what is published comes from the resource itself, by way of
// origincheck and stellarfacts, which report their findings here. No other
// package writes listings, and every change to one goes through makeVersion.
//
// The files follow a listing through its life:
//
//	rules*      Is this a sound description of a resource? They need no database.
//	sale*       What does a payment do, and what is its seller told?
//	quota*      May there be another listing?
//	ownership   Which listing is it, and whose?
//	check*      When is its origin asked, and what follows, or would follow, from the answer?
//	facts       What do the ledger and its domain add?
//	signed      What may a tool's owner do with its key?
//	block       What may the operator do?
//	version     How does any of that become history?
//	store*      How are listings locked, written, read and pruned?
//	jobs*       Which background work is asked for?
package bazaar
