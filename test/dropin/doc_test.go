// Package dropin_test shows that resilienthttp breaks no call that worked
// without it. It tests the promises in docs/guarantees.md: the
// http.RoundTripper contract, and one file for each kind of harm that HTTP
// middleware can do.
package dropin_test
