package longpoll

import (
	"bytes"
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
		n, _ := header.Number(value)
		return param{waits: n > 0}
	case "block", "blocking": // a switch, and so not block=1204
		return param{waits: isAny(value, "", "true", "1", "yes", "on")}
	}
	if bytes.HasPrefix(word, []byte("waitfor")) || bytes.HasPrefix(word, []byte("waituntil")) {
		return param{waits: isOn(value)}
	}
	word, unit := cutUnit(word)
	if !namesAWait(word) || !isOn(value) {
		return param{}
	}
	d, _ := parseDuration(value, unit)
	return param{waits: true, duration: d}
}

func namesAWait(word []byte) bool {
	switch string(bytes.TrimPrefix(bytes.TrimSuffix(word, []byte("time")), []byte("max"))) {
	case "wait", "poll", "longpoll", "longpolling":
		return true
	}
	return bytes.HasSuffix(word, []byte("timeout"))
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

// units has each name before any that it ends with. It is read and never written.
var units = [...]struct {
	name string
	size time.Duration
}{
	{"milliseconds", time.Millisecond}, {"millis", time.Millisecond}, {"msec", time.Millisecond}, {"ms", time.Millisecond},
	{"minutes", time.Minute}, {"min", time.Minute}, {"m", time.Minute}, {"h", time.Hour},
	{"seconds", time.Second}, {"secs", time.Second}, {"sec", time.Second}, {"s", time.Second},
}

// cutUnit takes the unit off a name such as timeoutms. With none, it is seconds.
func cutUnit(word []byte) ([]byte, time.Duration) {
	for _, unit := range &units {
		if stem := len(word) - len(unit.name); stem > 0 && string(word[stem:]) == unit.name {
			return word[:stem], unit.size
		}
	}
	return word, time.Second
}

// parseDuration reads a number of bare units, or a duration such as 5m or 1m30S.
// time.ParseDuration would allocate an error for each value that is neither.
func parseDuration(value string, bare time.Duration) (total time.Duration, ok bool) {
	const digits, maxParts = "0123456789.", 3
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
	for _, unit := range &units {
		if header.Is(name, unit.name) {
			return unit.size
		}
	}
	return 0
}

// isOn reports whether value leaves its parameter switched on, as no value at all does.
func isOn(value string) bool {
	d, isDuration := parseDuration(value, time.Second)
	return (!isDuration || d > 0) && !isAny(value, "false", "no", "off")
}

func isAny(value string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return header.Is(value, word) })
}
