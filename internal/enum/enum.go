// Package enum names the values of enumerations.
package enum

import "fmt"

// Name returns the name of value, given the names from first upwards.
func Name[T ~int | ~uint8](value, first T, names ...string) string {
	if i := int(value) - int(first); i >= 0 && i < len(names) {
		return names[i]
	}
	return fmt.Sprintf("%T(%d)", value, int(value))
}
