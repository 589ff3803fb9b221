// Package interop tests resilienthttp against servers and clients that other
// people wrote. It is a module of its own, so that they stay out of users' go.mod.
package interop
