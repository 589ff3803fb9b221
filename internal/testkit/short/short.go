// Package short thins out costly tests under -short. The Makefile's test-slow runs each package that imports it again in full.
package short

import (
	"fmt"
	"testing"
)

// Skip skips t under -short, and gives its cost as the reason.
func Skip(t testing.TB, cost string) {
	t.Helper()
	if testing.Short() {
		t.Skip(cost)
	}
}

// Or returns full, or quick under -short.
func Or[T any](full, quick T) T {
	if testing.Short() {
		return quick
	}
	return full
}

// Rows returns table, or only the named rows of it under -short.
func Rows[K comparable, V any](table map[K]V, names ...K) map[K]V {
	kept := map[K]V{}
	for _, name := range names {
		row, ok := table[name]
		if !ok {
			panic(fmt.Sprintf("short: the table has no row %v", name))
		}
		kept[name] = row
	}
	return Or(table, kept)
}
