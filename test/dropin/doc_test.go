// Package dropin_test shows that resilienthttp breaks no call that worked
// without it. It holds the tests that docs/guarantees.md cites: the
// http.RoundTripper contract, and one file for each kind of harm that HTTP
// middleware can do.
package dropin_test
