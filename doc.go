// Package resilienthttp makes an http.Client survive the hosts it calls. One
// line gives each host its own timeouts, retries, circuit breaker, bulkhead and
// stale-answer fallback, with no numbers to choose:
//
//	http.DefaultClient = resilienthttp.NewClient()
//
// Until something has failed, the client behaves like net/http, but for a time limit on
// calls with no deadline. After a failure it retries what is safe to resend, refuses calls
// to a host that is down, and may answer a GET with a stale copy. That needs the server
// to have offered the answer for reuse, as with max-age, or you to have set Fallback.MaxStale.
//
// The defaults fail fast, which suits a server. A batch job sets [Policy.Patience].
//
// [WithHost] and [WithDefault] edit the [Policy] of a host, [WithRoute] that of some of
// its requests, and [Transport.Reload] replaces them all. [WithObserver] and
// [WithLogger] show what the client does. [SafeToRepeat], and the With functions
// that take a context, change one request.
//
// A client starts no background goroutines and has nothing to close.
package resilienthttp
