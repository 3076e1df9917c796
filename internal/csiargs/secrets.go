package csiargs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	keyCHAPUser           = "chapUser"
	keyCHAPPassword       = "chapPassword"
	keyMutualCHAPUser     = "mutualChapUser"
	keyMutualCHAPPassword = "mutualChapPassword"
	keyPassphrase         = "luksPassphrase"
	keyPreviousPassphrase = "previousLuksPassphrase"
	maxPassphraseLength   = 512
)

var (
	secretKeys = []string{keyCHAPUser, keyCHAPPassword, keyMutualCHAPUser, keyMutualCHAPPassword, keyPassphrase, keyPreviousPassphrase}
	// open-iscsi keeps these in a line-based file of bounded fields, where # starts a comment.
	chapValue = regexp.MustCompile(`^[!"$-~]{1,255}$`)
)

// ParseCHAP reads the CHAP keys of a Secret. Errors name keys, never values.
func ParseCHAP(secrets map[string]string) (array.CHAP, error) {
	var chap array.CHAP
	for key, field := range map[string]*string{
		keyCHAPUser: &chap.User, keyCHAPPassword: &chap.Password,
		keyMutualCHAPUser: &chap.MutualUser, keyMutualCHAPPassword: &chap.MutualPassword,
	} {
		*field = strings.TrimSpace(secretValue(secrets, key))
		if *field != "" && !chapValue.MatchString(*field) {
			return array.CHAP{}, fmt.Errorf("secret key %s must be at most 255 printable ASCII characters, without spaces or #", key)
		}
	}
	switch {
	case (chap.User == "") != (chap.Password == ""):
		return array.CHAP{}, fmt.Errorf("the Secret needs both %s and %s", keyCHAPUser, keyCHAPPassword)
	case (chap.MutualUser == "") != (chap.MutualPassword == ""):
		return array.CHAP{}, fmt.Errorf("the Secret needs both %s and %s", keyMutualCHAPUser, keyMutualCHAPPassword)
	case chap.MutualUser != "" && chap.User == "":
		return array.CHAP{}, fmt.Errorf("mutual CHAP also needs %s and %s in the Secret", keyCHAPUser, keyCHAPPassword)
	case chap.MutualUser != "" && chap.MutualPassword == chap.Password:
		return array.CHAP{}, fmt.Errorf("secret key %s must differ from %s", keyMutualCHAPPassword, keyCHAPPassword)
	}
	return chap, checkSpelling(secrets)
}

// Passphrases unlock a LUKS volume. Previous is set during a rotation.
type Passphrases struct {
	Current, Previous string
}

// String keeps the passphrases out of logs and errors.
func (Passphrases) String() string { return "LUKS passphrases" }

// GoString keeps them out of %#v.
func (p Passphrases) GoString() string { return p.String() }

// ParsePassphrases reads the LUKS keys of a Secret.
func ParsePassphrases(secrets map[string]string) (Passphrases, error) {
	if err := checkSpelling(secrets); err != nil {
		return Passphrases{}, err
	}
	p := Passphrases{Current: secretValue(secrets, keyPassphrase), Previous: secretValue(secrets, keyPreviousPassphrase)}
	switch both := p.Current + p.Previous; {
	case p.Current == "":
		return Passphrases{}, errors.New("the volume is encrypted, and the class's node-stage Secret has no " + keyPassphrase)
	case max(len(p.Current), len(p.Previous)) > maxPassphraseLength || strings.ContainsAny(both, "\r\n\x00"):
		return Passphrases{}, fmt.Errorf("a LUKS passphrase must be one line of at most %d bytes", maxPassphraseLength)
	case p.Previous == p.Current:
		p.Previous = ""
	}
	return p, nil
}

// secretValue drops the byte order mark and line end that a Secret made from a file brings along.
func secretValue(secrets map[string]string, key string) string {
	return strings.TrimRight(strings.TrimPrefix(secrets[key], "\ufeff"), "\r\n")
}

// checkSpelling catches a key such as chapuser, which would otherwise silently turn authentication off.
func checkSpelling(secrets map[string]string) error {
	separators := strings.NewReplacer("-", "", "_", "", ".", "")
	for key := range secrets {
		for _, known := range secretKeys {
			if key != known && strings.EqualFold(separators.Replace(key), known) {
				return fmt.Errorf("secret key %q must be spelled %s", key, known)
			}
		}
	}
	return nil
}
