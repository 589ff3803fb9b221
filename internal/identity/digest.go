package identity

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Digest stands for text that must be compared but not kept, such as credentials.
type Digest = [sha256.Size]byte

// usualText is how many bytes of a request are hashed without an allocation.
const usualText = 1024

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
	text := binary.BigEndian.AppendUint16(make([]byte, 0, usualText), addr.Port)
	text = appendList(text, []string{owner, u.Scheme, addr.Name, host, user, u.Opaque, u.Path, u.RawPath, u.RawQuery})
	for _, f := range id.fields[id.unkeyed:] {
		text = appendField(text, f)
	}
	return sha256.Sum256(text)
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
	var text []byte
	for _, f := range id.fields[:id.unkeyed] {
		if chosen(f) {
			text = appendField(text, f)
		}
	}
	if text == nil {
		return Digest{}
	}
	return sha256.Sum256(text)
}

func appendField(text []byte, f field) []byte { return appendList(appendPart(text, f.name), f.values) }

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
