package rest

import (
	"context"
	"encoding/base64"
)

// Auth is a way to prove who is calling. One value serves one [Client].
type Auth interface {
	// Check reads the credential files.
	Check() error
	credential(ctx context.Context, client *Client) (credential, error)
	// refused takes note of a 401, and reports whether to try again. renewed is true on that second try.
	refused(cred credential, renewed bool) bool
}

type credential struct {
	header, value string
	secrets       []string
}

type noAuth struct{}

func (noAuth) Check() error                                            { return nil }
func (noAuth) credential(context.Context, *Client) (credential, error) { return credential{}, nil }
func (noAuth) refused(credential, bool) bool                           { return false }

// BearerFile sends the token that a file holds.
func BearerFile(path string) Auth {
	return fileAuth{credentialFile(path), func(token string) credential {
		return credential{header: "Authorization", value: "Bearer " + token, secrets: []string{token}}
	}}
}

// Basic uses HTTP basic authentication.
func Basic(user, passwordFile string) Auth {
	return fileAuth{credentialFile(passwordFile), func(password string) credential {
		encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
		return credential{header: "Authorization", value: "Basic " + encoded, secrets: []string{password, encoded}}
	}}
}

// fileAuth sends a file's secret with each request.
type fileAuth struct {
	*LiveFile[string]
	spell func(secret string) credential
}

func (fileAuth) refused(credential, bool) bool { return false }

func (a fileAuth) credential(context.Context, *Client) (credential, error) {
	secret, err := a.Value()
	return a.spell(secret), err
}
