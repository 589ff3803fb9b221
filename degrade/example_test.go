package degrade_test

import (
	"flag"
	"fmt"

	"github.com/resilienthttp/resilienthttp/degrade"
)

func ExampleLevel() {
	var level degrade.Level
	flags := flag.NewFlagSet("shop", flag.ContinueOnError)
	flags.TextVar(&level, "level", degrade.Normal, "what to shed")
	err := flags.Parse([]string{"-level", "minimal"})
	fmt.Println(level, err)
	// Output: MINIMAL <nil>
}
