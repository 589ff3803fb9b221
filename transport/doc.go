// Package transport holds the words that every layer of resilienthttp shares:
// how a result is classified ([Class]), how a call is refused or cut
// ([RejectedError], [TimeoutError]) and what an [Observer] is told. It also
// builds the tuned transport that lies under them ([NewBase]).
package transport
