package identity

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Digest stands for text that must be compared but not kept, such as credentials.
type Digest = [sha256.Size]byte

// key hashes everything that may decide whose answer this is. The owner is what the
// user says of that, if anything.
func (id *Identity) key(owner string) Digest {
	u := &id.url
	var user, host string
	if u.User != nil {
		user = u.User.String()
	}
	if id.host != u.Host {
		host = id.host
	}
	addr, _ := hostname.Of(u)
	fields := id.digestIdentifying()
	text := binary.BigEndian.AppendUint16(append(id.text[:0], fields[:]...), addr.Port)
	return id.digest(appendList(text, []string{owner, u.Scheme, addr.Name, host, user, u.Opaque, u.Path, u.RawPath, u.RawQuery}))
}

func (id *Identity) digestIdentifying() Digest {
	text := id.text[:0]
	text = append(text, id.names[:]...)
	for i := id.unkeyed; i < len(id.fields); i++ {
		text = appendList(text, id.fields[i].values)
	}
	if id.text = text; !bytes.Equal(text, id.lastText) {
		id.text, id.lastText, id.lastDigest = id.lastText, text, sha256.Sum256(text)
	}
	return id.lastDigest
}

// Varied returns a digest of the request headers that vary names and the key leaves out.
func (id *Identity) Varied(vary []string) Digest {
	return id.digestUnkeyed(func(f field) bool { return header.Has(vary, f.name) })
}

// Conditions returns a digest of the headers that make the request conditional or
// partial. It is zero if there are none.
func (id *Identity) Conditions() Digest {
	return id.digestUnkeyed(func(f field) bool { return f.role == condition })
}

func (id *Identity) digestUnkeyed(chosen func(field) bool) Digest {
	text := id.text[:0]
	for _, f := range id.fields[:id.unkeyed] {
		if chosen(f) {
			text = appendList(appendPart(text, f.name), f.values)
		}
	}
	return id.digest(text)
}

// digest hashes text, and keeps its room for the next. It is zero for no text.
func (id *Identity) digest(text []byte) Digest {
	if len(text) == 0 {
		return Digest{}
	}
	id.text = text
	return sha256.Sum256(text)
}

// Each list and each part carries its length, so that no crafted value can pass for another request.
func appendList(text []byte, parts []string) []byte {
	text = binary.AppendUvarint(text, uint64(len(parts)))
	for _, part := range parts {
		text = appendPart(text, part)
	}
	return text
}

func appendPart(text []byte, part string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(part))), part...)
}
