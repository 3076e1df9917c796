package daemon

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/base/textfile"
)

const (
	valuesFile = "values.yaml"

	blockFormat = `arrays:
  - name: %[1]q
    type: linux
    endpoint: %[2]q
    caFile: /etc/lunar/%[1]s/ca.crt # a copy of %[4]q
    tokenFile: /etc/lunar/%[1]s/token # a copy of %[5]q
    serial: %[3]q
`
	valuesFormat = `# Values for Lunar's Helm chart. This file holds the array's token: keep it secret.
arrays:
  %[1]q:
    type: linux
    endpoint: %[2]q
    caFile: /etc/lunar/%[1]s/ca.crt
    tokenFile: /etc/lunar/%[1]s/token
    serial: %[3]q
credentials:
  %[1]q:
    files:
      ca.crt: %[4]q
      token: %[5]q
`
)

// Handover is what the driver needs to use the array, in two forms.
type Handover struct {
	// Block goes into the driver's config. It names the certificate and the token, and holds no secret.
	Block string
	// Values are for the Helm chart, and hold both. ValuesFile has a copy.
	Values, ValuesFile string
}

// handOver writes the values file anew, so that it follows a new token or certificate.
func (s *Setup) handOver(serial string) (Handover, error) {
	certPath, tokenPath := filepath.Join(s.ConfigDir, certFile), filepath.Join(s.ConfigDir, tokenFile)
	certificate, err := os.ReadFile(certPath)
	if err != nil {
		return Handover{}, err
	}
	host, err := certifiedHost(certPath, certificate, s.CertNames)
	if err != nil {
		return Handover{}, err
	}
	token, err := textfile.ReadCredential(tokenPath)
	if err != nil {
		return Handover{}, err
	}
	_, port, _ := net.SplitHostPort(s.Listen)
	endpoint := "https://" + net.JoinHostPort(host, port)
	h := Handover{
		Block:      fmt.Sprintf(blockFormat, s.Name, endpoint, serial, certPath, tokenPath),
		Values:     fmt.Sprintf(valuesFormat, s.Name, endpoint, serial, certificate, token),
		ValuesFile: filepath.Join(s.ConfigDir, valuesFile),
	}
	return h, atomicfile.Write(h.ValuesFile, []byte(h.Values), 0o600)
}
