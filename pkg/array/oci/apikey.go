package oci

import (
	"crypto/md5"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"

	"github.com/lunar-csi/lunar/internal/base/textfile"
	"github.com/lunar-csi/lunar/pkg/array/internal/rest"
)

const maxKeyBytes = 64 << 10

var indentation = regexp.MustCompile(`(?m)^[ \t]+`)

// signingKey is a [common.KeyProvider] whose two halves always belong together.
type signingKey struct {
	id  string
	key *rsa.PrivateKey
}

func (k signingKey) KeyID() (string, error)                  { return k.id, nil }
func (k signingKey) PrivateRSAKey() (*rsa.PrivateKey, error) { return k.key, nil }

func fingerprint(sum []byte) string { return strings.ReplaceAll(fmt.Sprintf("% x", sum), " ", ":") }

// apiKey signs as a user. It reads its files at each use, and keeps the last good key while they are bad.
type apiKey struct{ file *rest.LiveFile[parsedKey] }

// parsedKey is a key with what it was parsed from.
type parsedKey struct {
	signingKey
	text, passphrase string
}

func newAPIKey(s settings) (apiKey, error) {
	file := &rest.LiveFile[parsedKey]{Path: s.PrivateKeyFile, Read: s.readKey}
	return apiKey{file}, file.Check()
}

func (k apiKey) Sign(req *http.Request) error {
	key, err := k.file.Value()
	if err != nil {
		return err
	}
	return common.DefaultRequestSigner(key).Sign(req)
}

func (s settings) readKey(path string, last parsedKey) (parsedKey, error) {
	text, err := textfile.Read(path, maxKeyBytes)
	if err != nil {
		return parsedKey{}, fmt.Errorf("privateKeyFile: %w", err)
	}
	var passphrase string
	if s.PassphraseFile != "" {
		passphrase, err = textfile.ReadCredential(s.PassphraseFile)
		if err != nil {
			return parsedKey{}, fmt.Errorf("passphraseFile: %w", err)
		}
	}
	if last.key != nil && string(text) == last.text && passphrase == last.passphrase {
		return last, nil
	}
	key, err := common.PrivateKeyFromBytesWithPassword(indentation.ReplaceAll(text, nil), []byte(passphrase))
	switch {
	case err != nil && strings.Contains(string(text), "ENCRYPTED"):
		return parsedKey{}, fmt.Errorf("privateKeyFile %s is encrypted, and passphraseFile is missing or does not open it", path)
	case err != nil:
		return parsedKey{}, fmt.Errorf("privateKeyFile %s holds no RSA private key in PEM: use the private half of the API key", path)
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return parsedKey{}, fmt.Errorf("privateKeyFile: %w", err)
	}
	// The fingerprint is no config key, so that replacing one file rotates the key.
	sum := md5.Sum(public)
	return parsedKey{signingKey{id: s.Tenancy + "/" + s.User + "/" + fingerprint(sum[:]), key: key}, string(text), passphrase}, nil
}
