package restic

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fromKeys(t *testing.T, keys map[string]string) (*Repository, error) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "..data"), 0o700))
	for key, value := range keys {
		require.NoError(t, os.WriteFile(filepath.Join(dir, key), []byte(value), 0o600))
	}
	return FromSecret(dir)
}

func TestSecretsReachOnlyTheEnvironment(t *testing.T) {
	r, err := fromKeys(t, map[string]string{
		keyRepository: " s3:https://s3.example.com/bucket\n", keyPassword: "\ufeffhunter2\r\n", keyCA: "two\nlines",
		"AWS_ACCESS_KEY_ID": "hunter", "AWS_SECRET_ACCESS_KEY": "hunter23",
	})
	require.NoError(t, err)
	p := r.command(t.Context(), "check")
	assert.Subset(t, p.Env, []string{"RESTIC_REPOSITORY=s3:https://s3.example.com/bucket", "RESTIC_PASSWORD=hunter2", "AWS_ACCESS_KEY_ID=hunter"})
	assert.Equal(t, []string{"restic", "check", "--no-cache", "--cacert=" + r.caFile}, p.Args)
	assert.EqualError(t, r.explain("check", "hunter23 at https://me:p%40ss@host/ and hunter2\n", errors.New("exit status 1")),
		"restic has failed (restic check: exit status 1: *** at https://***@host/ and ***)")
}

func TestABadSecretIsRefusedWithoutBeingQuoted(t *testing.T) {
	for address, want := range map[string]string{
		"/backups/hunter2":                    "a directory would vanish with the Job",
		"https://me:hunter2@example.com":      "must start with one of s3, rest",
		"s3:https://example.com/hunter2":      "needs the keys AWS_ACCESS_KEY_ID",
		"rest:https://me:hunter2%@host/":      "percent-encode",
		"rest:https://me:123/hunter2@host/":   "percent-encode",
		"gs:hunter2:/":                        "needs the key GOOGLE_APPLICATION_CREDENTIALS",
		"rest:example.com/hunter2":            "is not rest:https://",
		"rest:https://example.com\nhunter2\n": "must hold one line",
	} {
		_, err := fromKeys(t, map[string]string{keyRepository: address, keyPassword: "hunter2"})
		require.ErrorContains(t, err, want, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := fromKeys(t, map[string]string{keyRepository: "rest:https://example.com", strings.ToLower(keyPassword): "hunter2"})
	assert.ErrorContains(t, err, "lacks the key RESTIC_PASSWORD")
}

func TestWhatServersAnswer(t *testing.T) {
	for stderr, want := range map[string]error{
		"Fatal: unable to open config file: Stat: The specified key does not exist.":                                    ErrMissing,
		"Fatal: unable to open config file: Stat: Access Denied.":                                                       ErrAccess,
		`Fatal: unable to open config file: Head "https://host/config": dial tcp: lookup host: no such host`:            ErrAccess,
		"Save(<data/1a>) returned error, retrying after 1s: server response unexpected: 507 Insufficient Storage (507)": ErrFull,
		"Save(<lock/1a>) returned error, retrying after 1s: server response unexpected: 403 Forbidden (403)":            ErrWrite,
		"Load(<data/1a>, 10, 0) returned error, retrying after 1s: <data/1a> does not exist":                            ErrDamaged,
	} {
		assert.ErrorIs(t, At("", "password").explain("backup", stderr, errors.New("exit status 1")), want, stderr)
	}
}
