package rest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const (
	loginTimeout = 30 * time.Second
	// Arrays cap their sessions, so a 401 that a new token did not cure causes no login for this long.
	renewalRest = time.Minute
)

// refusalRests are how long a password rests after each refusal in a row, unless it changes. A refusal may pass,
// and no fence works meanwhile, so the first is short. Arrays lock an account after a few, however far apart, so after
// the last rest the password has one more try and is then given up.
var refusalRests = []time.Duration{5 * time.Second, time.Minute, 15 * time.Minute}

// LoginFunc trades a password for a token, through a client that sends no credentials of its own.
// A refused password is array.ErrDenied.
type LoginFunc func(ctx context.Context, anonymous *Client, user, password string) (token string, err error)

// Session logs in when first needed and sends the token in a header. When the token expires or the file
// changes, it logs in again, once for all callers.
func Session(user, passwordFile, header string, login LoginFunc) Auth {
	return &session{LiveFile: credentialFile(passwordFile), user: user, header: header, login: login}
}

type session struct {
	*LiveFile[string]
	user, header string
	login        LoginFunc
	flight       singleflight.Group

	mu   sync.Mutex
	last loginResult
}

type loginResult struct {
	password string
	token    string
	refusal  error
	// refusals counts those of this password since its last good login.
	refusals int
	// restUntil holds off the next login with this password.
	restUntil time.Time
}

func (s *session) credential(ctx context.Context, client *Client) (credential, error) {
	// The login outlives an impatient caller, since others may be waiting for it.
	result := s.flight.DoChan("", func() (any, error) { return s.token(context.WithoutCancel(ctx), client) })
	select {
	case r := <-result:
		if r.Err != nil {
			return credential{}, r.Err
		}
		token := r.Val.(string)
		return credential{header: s.header, value: token, secrets: []string{token}}, nil
	case <-ctx.Done():
		return credential{}, array.Errorf(array.ErrUnavailable, "log in: %w", ctx.Err())
	}
}

func (s *session) token(ctx context.Context, client *Client) (string, error) {
	password, err := s.Value()
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	last := s.last
	s.mu.Unlock()
	if last.password == password && (last.token != "" || last.refusals > len(refusalRests) || time.Now().Before(last.restUntil)) {
		return last.token, last.refusal
	}

	next := loginResult{password: password}
	next.token, err = s.logIn(ctx, client, password)
	if err != nil && last.password == password {
		next.refusals = last.refusals
	}
	if errors.Is(err, array.ErrDenied) {
		plan := "is not sent again: change it, or restart if it is right"
		if next.refusals < len(refusalRests) {
			rest := refusalRests[next.refusals]
			plan, next.restUntil = "rests for "+rest.String(), time.Now().Add(rest)
		}
		err = fmt.Errorf("%w (so as not to lock the account, this password %s)", err, plan)
		next.refusal, next.refusals = err, next.refusals+1
	}
	s.mu.Lock()
	s.last = next
	s.mu.Unlock()
	return next.token, err
}

func (s *session) logIn(ctx context.Context, client *Client, password string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	// Its own slot keeps a login from queueing behind slow requests.
	anonymous := &Client{base: client.base, options: client.options, slots: newSlots(1)}
	anonymous.options.Auth = noAuth{}
	token, err := s.login(ctx, anonymous, s.user, password)
	if err == nil && token != "" {
		return token, nil
	}
	if err == nil {
		err = errors.New("the reply holds no token")
	}
	return "", kit.LoginFailure(kit.Redact(fmt.Errorf("log in with the password in %s: %w", s.Path, err), []string{password}))
}

func (s *session) refused(cred credential, renewed bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.last.token != cred.value:
		return !renewed
	case renewed:
		s.last.restUntil = time.Now().Add(renewalRest)
		return false
	case time.Now().Before(s.last.restUntil):
		return false
	}
	s.last.token = ""
	return true
}
