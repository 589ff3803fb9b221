package longpoll

import (
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// units has the words for a unit of time, in a name or in a value. It is read and never written.
var units = map[string]time.Duration{
	"ms": time.Millisecond, "msec": time.Millisecond, "millis": time.Millisecond, "milliseconds": time.Millisecond,
	"": time.Second, "s": time.Second, "sec": time.Second, "secs": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minutes": time.Minute, "h": time.Hour,
}

// param is what one parameter asks of the server.
type param struct {
	waits, watches bool
	duration       time.Duration
}

func readParam(name, value string) param {
	const usualName = 32 // a name that fits needs no allocation
	word := string(appendFolded(make([]byte, 0, usualName), name))
	value = strings.Trim(value, "\"+ \t") // in a query, a plus is a space
	switch word {
	case "watch":
		return param{waits: isOn(value), watches: isOn(value)}
	case "follow", "stream":
		return param{watches: isOn(value)}
	case "feed": // CouchDB
		return param{waits: isAny(value, "longpoll"), watches: isAny(value, "continuous", "eventsource", "live")}
	case "index", "waitindex": // a position to wait past, and so not index=products
		n, _ := header.Number(value)
		return param{waits: n > 0}
	case "block", "blocking": // a switch, and so not block=1204
		return param{waits: isAny(value, "", "true", "1", "yes", "on")}
	}
	if strings.HasPrefix(word, "waitfor") || strings.HasPrefix(word, "waituntil") {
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
func unitOfWait(word string) time.Duration {
	if _, unit, ok := strings.Cut(word, "timeout"); ok {
		return units[unit]
	}
	for _, stem := range [...]string{"wait", "poll", "longpolling", "longpoll"} {
		if rest, ok := strings.CutPrefix(strings.TrimPrefix(word, "max"), stem); ok {
			return units[strings.TrimPrefix(rest, "time")]
		}
	}
	return 0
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

// parseDuration reads a number of bare units, or a duration such as 5min or 1m30S.
func parseDuration(value string, bare time.Duration) (time.Duration, bool) {
	word := strings.TrimLeft(value, "0123456789.")
	if word == value { // such as true, for which time.ParseDuration would allocate an error
		return 0, false
	}
	if unit := units[strings.ToLower(word)]; word != "" && unit > 0 {
		return header.Amount(strings.TrimSuffix(value, word), unit)
	}
	return header.Span(value, bare)
}

// isOn reports whether value leaves its parameter switched on, as no value at all does.
func isOn(value string) bool {
	d, isDuration := parseDuration(value, time.Second)
	return (!isDuration || d > 0) && !isAny(value, "false", "no", "off")
}

func isAny(value string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return header.Is(value, word) })
}
