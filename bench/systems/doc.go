// Package systems plays HTTP clients inside whole systems, in virtual time, and
// scores what the end users get. There are 25 kinds of system, such as a chain of
// services, a server with an optional dependency, or a caller with its own
// failover. A seed draws one world of a kind: its sizes, its load and its trouble.
//
// Every call is a GET whose answer may not be stored, and there are no real
// connections. Each client gets the same arrivals and the same luck. Its own
// jitter is not seeded, so runs differ a little.
//
// The tests in the parent directory set up the other clients, and play only on
// request. There, these commands print the tables and the full report:
//
//	go test -run Tables/systems -tables
//	go test -run SystemsReport -systems
//
// Each takes a few minutes of one core. Further flags go after -args, since go test
// has an -n and a -list of its own. The tables take only the first two:
//
//	-first 1            the first seed
//	-n 5                the number of worlds of each kind
//	-kind optional      only the kinds whose names start so
//	-clients no-        who plays beside net/http and resilienthttp: here, the latter with one layer off
//	-list               print every world, and not only those in which we do harm
//	-why                count what our layers did in each printed world
//
// For example, to look into one world:
//
//	go test -run SystemsReport -systems -args -kind failover -first 3 -n 1 -list -why
//
// The report ends in a verdict, which means something only for a run of all kinds.
package systems
