package longpoll

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// maxName is the length of the longest parameter name that is looked at.
const maxName = 40

// param is what one parameter asks of the server.
type param struct {
	waits, watches bool
	duration       time.Duration
}

func readParam(name, value string) param {
	if len(name) > maxName {
		return param{}
	}
	var room [maxName]byte
	word := appendFolded(room[:0], name)
	switch string(word) {
	case "watch":
		return param{waits: isOn(value), watches: isOn(value)}
	case "follow", "stream":
		return param{watches: isOn(value)}
	case "feed": // CouchDB
		return param{waits: isAny(value, "longpoll"), watches: isAny(value, "continuous", "eventsource", "live")}
	case "index", "waitindex": // a position to wait past, and so not index=products
		n, _ := header.Number(unquote(value))
		return param{waits: n > 0}
	case "block", "blocking": // a switch, and so not block=1204
		return param{waits: isAny(value, "", "true", "1", "yes", "on")}
	}
	if bytes.HasPrefix(word, []byte("waitfor")) || bytes.HasPrefix(word, []byte("waituntil")) {
		return param{waits: isOn(value)}
	}
	unit := unitOfWait(word)
	if unit == 0 || !isOn(value) {
		return param{}
	}
	d, _ := parseDuration(value, unit)
	return param{waits: true, duration: d}
}

// unitOfWait returns the unit of a name such as maxwaittime or readtimeoutms, which is
// seconds unless the name ends with another. It returns 0 if the name is not that of a wait.
func unitOfWait(word []byte) time.Duration {
	_, unit, ok := bytes.Cut(word, []byte("timeout"))
	word = bytes.TrimPrefix(word, []byte("max"))
	for _, stem := range [...]string{"wait", "poll", "longpolling", "longpoll"} {
		if !ok && len(word) >= len(stem) && string(word[:len(stem)]) == stem {
			unit, ok = bytes.TrimPrefix(word[len(stem):], []byte("time")), true
		}
	}
	if !ok {
		return 0
	}
	return unitNamed(cmp.Or(string(unit), "s"))
}

// appendFolded appends name in lower case and without separators, so that
// timeoutSeconds and timeout_seconds are one word.
func appendFolded(word []byte, name string) []byte {
	for _, c := range []byte(name) {
		switch {
		case 'A' <= c && c <= 'Z':
			word = append(word, c-'A'+'a')
		case c != '_' && c != '-' && c != '.':
			word = append(word, c)
		}
	}
	return word
}

// parseDuration reads a number of bare units, or a duration such as 5m or 1m30S.
// time.ParseDuration would allocate an error for each value that is neither.
func parseDuration(value string, bare time.Duration) (total time.Duration, ok bool) {
	const digits, maxParts = "0123456789.", 3
	value = unquote(value)
	if d, ok := header.Amount(value, bare); ok {
		return d, true
	}
	for range maxParts {
		rest := strings.TrimLeft(value, digits)
		end := strings.IndexAny(rest, digits)
		if end < 0 {
			end = len(rest)
		}
		size := unitNamed(rest[:end])
		part, ok := header.Amount(value[:len(value)-len(rest)], size)
		if !ok || size == 0 {
			break
		}
		if total, value = total+part, rest[end:]; value == "" {
			return total, true
		}
	}
	return 0, false
}

func unitNamed(name string) time.Duration {
	switch {
	case isAny(name, "ms", "msec", "millis", "milliseconds"):
		return time.Millisecond
	case isAny(name, "s", "sec", "secs", "seconds"):
		return time.Second
	case isAny(name, "m", "min", "minutes"):
		return time.Minute
	case isAny(name, "h"):
		return time.Hour
	}
	return 0
}

// isOn reports whether value leaves its parameter switched on, as no value at all does.
func isOn(value string) bool {
	d, isDuration := parseDuration(value, time.Second)
	return (!isDuration || d > 0) && !isAny(value, "false", "no", "off")
}

func isAny(value string, words ...string) bool {
	value = unquote(value)
	return slices.ContainsFunc(words, func(word string) bool { return header.Is(value, word) })
}

// unquote removes quotes and spaces from around a value. In a query, a plus is a space.
func unquote(value string) string { return strings.Trim(value, "\"+ \t") }
