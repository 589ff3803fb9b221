// Package nethttp holds all that depends on how net/http works inside: the text of its
// errors, the packages of its types, its unexported fields, and what differs between its
// versions. This is the package to check when a new version of Go comes out.
package nethttp
