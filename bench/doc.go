// Package bench measures resilienthttp beside net/http, go-retryablehttp and
// failsafe-go. It is made of tests, because virtual time needs one.
// docs/performance.md has the commands, the method and the results.
package bench
