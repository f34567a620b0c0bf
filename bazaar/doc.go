// Package bazaar decides what a settled payment does to the catalog.
//
// A buyer can forge all of a payment's metadata, so a payment only proposes a
// listing. What is published comes from the resource itself: the packages
// origincheck and stellarfacts ask it, and report their results here. No other
// package writes listings, and every versioned change goes through makeVersion.
//
// Whether a description is valid is for package rules to say. The files here
// follow a listing through its life:
//
//	sale*       What does a payment do, and what is its seller told?
//	quota*      Is there room for another listing?
//	preflight   What would a payment do, if it were made now?
//	ownership   Which listing is it, and whose?
//	check*      When is its origin asked, and what follows from the answer?
//	facts       What do the ledger and its domain add?
//	signed      What may a tool's owner do with its key?
//	routes      How do sellers ask for a recheck, or send a signed request?
//	block       What may the operator do?
//	version     How does a change become history?
//	churn       Which changes are only noise?
//	store*      How are listings locked, written, read and pruned?
//	jobs*       Which background work is queued?
package bazaar
