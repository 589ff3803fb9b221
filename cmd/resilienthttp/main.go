// Resilienthttp checks and explains policy files. It sends no requests.
//
//	go install github.com/resilienthttp/resilienthttp/cmd/resilienthttp@latest
//	resilienthttp -h
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/policyfile"
)

const usage = `Usage:
  resilienthttp check [-strict] FILE...   list every mistake, as file:line: message
  resilienthttp show FILE METHOD URL      print the policy that a request would get, and from where
  resilienthttp schema                    print a JSON Schema of the file, for editors

It sees only the file, and not what a program sets in code. It sends no requests.

Exit codes:
  0  the files open; with -strict, they have no warning either
  1  a file has a mistake
  2  the command is wrong, or a file cannot be read
`

// The exit codes.
const (
	ok = iota
	mistaken
	failed
)

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	flags := flag.NewFlagSet("resilienthttp", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	strict := flags.Bool("strict", false, "")
	var words []string
	err := flags.Parse(args)
	for err == nil && flags.NArg() > 0 { // a flag may come anywhere
		words = append(words, flags.Arg(0))
		err = flags.Parse(flags.Args()[1:])
	}
	switch {
	case errors.Is(err, flag.ErrHelp) || slices.Equal(words, []string{"help"}):
		fmt.Print(usage)
		return ok
	case err != nil:
		report(err)
	case len(words) > 1 && words[0] == "check":
		return check(words[1:], *strict)
	case len(words) == 4 && words[0] == "show":
		return show(words[1], words[2], words[3])
	case len(words) == 1 && words[0] == "schema":
		_, err := os.Stdout.Write(policyfile.Schema())
		return report(err)
	}
	fmt.Fprint(os.Stderr, usage)
	return failed
}

func check(paths []string, strict bool) (code int) {
	for _, path := range paths {
		mistakes, err := policyfile.Check(path)
		code = max(code, report(err))
		for _, m := range mistakes {
			fmt.Println(m)
			if strict || !m.Warning {
				code = max(code, mistaken)
			}
		}
	}
	return code
}

func show(path, method, url string) int {
	req, err := http.NewRequest(strings.ToUpper(method), url, nil) //nolint:noctx // it is never sent
	if err != nil || req.URL.Hostname() == "" {
		return report(fmt.Errorf("%q %q must be a method and a whole URL, as in GET https://example.com/path", method, url))
	}
	err = policyfile.Show(os.Stdout, path, req)
	code := report(err)
	if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
		return mistaken
	}
	return code
}

// report prints err, unless it is nil, and returns the exit code for it.
func report(err error) int {
	if err == nil {
		return ok
	}
	fmt.Fprintln(os.Stderr, "resilienthttp:", err)
	return failed
}
