package restic

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/textfile"
)

const (
	keyRepository = "RESTIC_REPOSITORY"
	keyPassword   = "RESTIC_PASSWORD"
	keyCA         = "ca.crt"
)

var (
	variableName = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)
	secretName   = regexp.MustCompile(`PASSWORD|SECRET|KEY|TOKEN|SAS|PROXY`)
	// remoteKinds are restic's back ends that lie outside the pod, and need no other program.
	remoteKinds = []string{"s3", "rest", "azure", "b2", "gs", "swift"}
)

// FromSecret reads a mounted Secret. Each key in capitals is one of restic's environment variables, and ca.crt
// is what to trust. The other keys are files for a variable to point to.
func FromSecret(dir string) (*Repository, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	r := &Repository{variables: map[string]string{}}
	for _, entry := range entries {
		key, path := entry.Name(), filepath.Join(dir, entry.Name())
		switch {
		case key == keyCA:
			r.caFile = path
		case variableName.MatchString(key):
			r.variables[key], err = textfile.ReadCredential(path)
			if err != nil {
				return nil, fmt.Errorf("the repository's Secret, key %s: %w", key, err)
			}
		}
	}
	if len(r.variables) == 0 {
		return nil, fmt.Errorf("the repository's Secret is not in Lunar's namespace, or lacks %s and %s: create it, or name it with --secret", keyRepository, keyPassword)
	}
	if err := r.checkVariables(); err != nil {
		return nil, fmt.Errorf("the repository's Secret: %w", err)
	}
	return r, nil
}

// checkVariables quotes no value, since the repository's address may hold a password. Without a cloud's
// credentials, restic would ask its metadata service for the node's own.
func (r *Repository) checkVariables() error {
	for _, key := range []string{keyRepository, keyPassword} {
		if r.variables[key] == "" {
			return fmt.Errorf("it lacks the key %s", key)
		}
	}
	switch kind, _, _ := strings.Cut(r.variables[keyRepository], ":"); {
	case !slices.Contains(remoteKinds, kind):
		return fmt.Errorf("%s must start with one of %s and a colon, as in s3:https://HOST/BUCKET: a directory would vanish with the Job",
			keyRepository, strings.Join(remoteKinds, ", "))
	case kind == "s3" && (r.variables["AWS_ACCESS_KEY_ID"] == "" || r.variables["AWS_SECRET_ACCESS_KEY"] == ""):
		return errors.New("an S3 repository needs the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case kind == "gs" && r.variables["GOOGLE_APPLICATION_CREDENTIALS"] == "" && r.variables["GOOGLE_ACCESS_TOKEN"] == "":
		return errors.New("a gs repository needs the key GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_ACCESS_TOKEN")
	case kind == "rest":
		address, err := r.address()
		// With a bare / or # in it, the password would pass for a part of the path.
		if err != nil || address.Host == "" || address.User == nil && strings.Contains(r.variables[keyRepository], "@") {
			return fmt.Errorf("%s is not rest:https://[USER:PASSWORD@]HOST/PATH: percent-encode any punctuation in the password", keyRepository)
		}
	}
	return nil
}

func (r *Repository) address() (*url.URL, error) {
	_, address, _ := strings.Cut(r.variables[keyRepository], ":")
	return url.Parse(address)
}

var loginInURL = regexp.MustCompile(`://[^/\s]*@`)

// redact removes the secrets from what restic has printed.
func (r *Repository) redact(text string) string {
	var secrets []string
	for key, value := range r.variables {
		if secretName.MatchString(key) {
			secrets = append(secrets, value)
		}
	}
	if address, err := r.address(); err == nil {
		if password, _ := address.User.Password(); password != "" {
			secrets = append(secrets, password)
		}
	}
	// One secret may be a part of another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return loginInURL.ReplaceAllString(text, "://***@")
}
