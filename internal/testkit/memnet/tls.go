package memnet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"sync"
	"time"
)

// Domain ends the name of each host that the server has a certificate for.
const Domain = ".memory.test"

// Certificate returns the server's certificate, which is signed by itself and valid by a bubble's clock too.
var Certificate = sync.OnceValue(func() tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		panic(err)
	}
	template := &x509.Certificate{DNSNames: []string{"*" + Domain}, NotBefore: time.Unix(0, 0), NotAfter: time.Unix(1<<33, 0)}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key) // a failure leaves nothing to parse
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
})

// ClientTLS returns a new configuration that trusts the server.
func ClientTLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(Certificate().Leaf)
	return &tls.Config{RootCAs: roots, CurvePreferences: []tls.CurveID{tls.CurveP256}} // the quickest under the race detector
}

func serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{Certificate()}, NextProtos: []string{"h2", "http/1.1"}}
}
