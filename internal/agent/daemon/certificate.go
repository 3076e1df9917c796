package daemon

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
)

const certificateYears = 20

// makeCertificate makes a self-signed certificate, unless there is a certificate already.
func (s *Setup) makeCertificate() error {
	certPath, keyPath := filepath.Join(s.ConfigDir, certFile), filepath.Join(s.ConfigDir, keyFile)
	if !missing(certPath) || !missing(keyPath) {
		if _, err := tls.LoadX509KeyPair(certPath, keyPath); err != nil {
			return fmt.Errorf("%s and %s are not a pair: supply both, or remove both: %w", certPath, keyPath, err)
		}
		return nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := certificateFor(s.certificateNames())
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600); err != nil {
		return err
	}
	return atomicfile.Write(certPath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644)
}

// certificateNames starts with the name that the driver is most likely to reach the API under.
func (s *Setup) certificateNames() []string {
	names := slices.Clone(s.CertNames)
	candidates := append([]string{s.Listen}, defaultPortals(hostAddresses())...)
	candidates = append(candidates, s.Portals...)
	for _, addr := range hostAddresses() {
		candidates = append(candidates, addr.String())
	}
	hostname, _ := os.Hostname()
	for _, candidate := range append(candidates, hostname, "localhost", "127.0.0.1", "::1") {
		if portal, err := parsePortal(candidate); err == nil && !slices.Contains(names, hostOf(portal)) {
			names = append(names, hostOf(portal))
		}
	}
	return names
}

func certificateFor(names []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]},
		// A day early, for clocks that disagree.
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(certificateYears, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return template
}

// certifiedHost returns a host that the certificate, as read from path, is good for. It must be good for all the wanted ones.
func certifiedHost(path string, data []byte, wanted []string) (string, error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return "", fmt.Errorf("%s holds no PEM certificate", path)
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	for _, name := range wanted {
		if cert.VerifyHostname(name) != nil {
			return "", fmt.Errorf("%s does not name %s: remove it and %s, run init again, and give the driver the new one", path, name, keyFile)
		}
	}
	switch {
	case len(wanted) > 0:
		return wanted[0], nil
	case cert.VerifyHostname(cert.Subject.CommonName) == nil:
		return cert.Subject.CommonName, nil
	case len(cert.DNSNames) > 0:
		return cert.DNSNames[0], nil
	case len(cert.IPAddresses) > 0:
		return cert.IPAddresses[0].String(), nil
	}
	return "", fmt.Errorf("%s names no host: it needs a subject alternative name", path)
}
