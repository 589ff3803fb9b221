package drill

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"
)

// Result is one finding about one host.
type Result struct {
	Time       time.Time // when the drill began, by the real clock
	Pattern    Pattern
	Target     string // the name of the test
	Dependency string // the pattern given to WithHost, with the route if there is one, or "(default)"
	Config     string // the settings that bear on Pattern
	Check      string // what was looked for, such as "the breaker opens"
	Detail     string // what was seen
	Status     Status
}

// Pattern is the means of resilience that a [Result] is about.
type Pattern string

// The patterns.
const (
	Timeout   Pattern = "timeout"
	Retry     Pattern = "retry"
	Breaker   Pattern = "circuit_breaker"
	Bulkhead  Pattern = "bulkhead"
	Fallback  Pattern = "fallback"
	RateLimit Pattern = "rate_limit"
)

// Status is the verdict of a [Result].
type Status string

// The verdicts.
const (
	Pass Status = "PASS" // the client did what was looked for
	Fail Status = "FAIL" // it did not
	Gap  Status = "GAP"  // the policy leaves something uncovered, perhaps on purpose
	Skip Status = "SKIP" // there was nothing to look at, and another result says why
)

// String returns the result as a line for a log.
func (r Result) String() string { return fmt.Sprintf("%s %s: %s", r.Status, r.Dependency, r.finding()) }

func (r Result) finding() string {
	if r.Detail == "" {
		return r.Check
	}
	return r.Check + " (" + r.Detail + ")"
}

func judge(passed bool, pattern Pattern, check, format string, args ...any) Result {
	r := Result{Pattern: pattern, Check: check, Detail: fmt.Sprintf(format, args...), Status: Fail}
	if passed {
		r.Status = Pass
	}
	return r
}

func skip(pattern Pattern, check string) Result {
	return Result{Pattern: pattern, Check: check, Status: Skip}
}

// Results is the findings of a drill, host by host.
type Results []Result

// With returns the results that have status.
func (rs Results) With(status Status) (found Results) {
	for _, r := range rs {
		if r.Status == status {
			found = append(found, r)
		}
	}
	return found
}

// AppendTSV adds one line for each result to the file at path, which it creates
// if need be. An empty file first gets the names of the columns: timestamp,
// pattern, target, dependency, config, test_result and status.
func (rs Results) AppendTSV(path string) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var text strings.Builder
	if info.Size() == 0 {
		text.WriteString(row("timestamp", "pattern", "target", "dependency", "config", "test_result", "status"))
	}
	for _, r := range rs {
		text.WriteString(row(r.Time.UTC().Format(time.RFC3339), string(r.Pattern), r.Target, r.Dependency, r.Config, r.finding(), string(r.Status)))
	}
	_, err = f.WriteString(text.String())
	return err
}

// row keeps each cell plain text in one column, also for a spreadsheet, which
// gives some first characters a meaning.
func row(cells ...string) string {
	for i, cell := range cells {
		cell = strings.Join(strings.FieldsFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
		if strings.IndexAny(cell, `=+-@"`) == 0 {
			cell = "'" + cell
		}
		cells[i] = cell
	}
	return strings.Join(cells, "\t") + "\n"
}
