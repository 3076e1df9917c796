package agent

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
)

// ServeHTTP sends the reply, or the error, as JSON.
func (e Endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	started := time.Now()
	reply, err := e(r)
	status := http.StatusOK
	if err != nil {
		status, reply = wire.EncodeError(err)
	} else if reply == nil {
		status = http.StatusNoContent
	}
	logRequest(r, status, time.Since(started), err)

	if reply == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(reply); err != nil {
		klog.V(2).InfoS("Could not send a reply", "path", r.URL.Path, "err", err)
	}
}

func logRequest(r *http.Request, status int, took time.Duration, err error) {
	level := klog.Level(2)
	switch {
	case status == http.StatusServiceUnavailable:
		level = 0
	case r.Method == http.MethodGet && status != http.StatusUnauthorized:
		level = 4
	}
	klog.V(level).InfoS("Served a request", "method", r.Method, "path", r.URL.Path, "status", status, "took", took, "err", err)
}

// decodeBody reads to the end, which is also what lets the server notice a caller that hangs up.
func decodeBody(r *http.Request, body any) error {
	if r.Body == nil {
		return invalid("the request needs a JSON body")
	}
	data, err := io.ReadAll(io.LimitReader(r.Body, wire.MaxBodyBytes+1))
	if err != nil {
		return callerGone(err)
	}
	if len(data) > wire.MaxBodyBytes {
		return invalid("the request's body is too large: the most is %d bytes", wire.MaxBodyBytes)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(body)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		// Its message quotes the body, which may hold a password.
		return invalid("the request's body is not JSON, from byte %d on", syntax.Offset)
	}
	if err != nil {
		return invalid("the request's body is not valid: %.200s", err.Error())
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid("the request's body goes on after its JSON value")
	}
	return nil
}

// RequireToken passes on only the requests that carry the bearer token, which it asks for each time.
func RequireToken(token func() (string, error), next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		want, err := token()
		if err != nil {
			klog.ErrorS(err, "Could not read the token")
		}
		scheme, got, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		gotSum, wantSum := sha256.Sum256([]byte(got)), sha256.Sum256([]byte(want))
		if err == nil && want != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(gotSum[:], wantSum[:]) == 1 {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		Refuse(w, r, array.Errorf(array.ErrDenied, "the token is missing or wrong: use the agent's token file"))
	})
}

// Refuse answers a request with an error, as the API would.
func Refuse(w http.ResponseWriter, r *http.Request, err error) {
	Endpoint(func(*http.Request) (any, error) { return nil, err }).ServeHTTP(w, r)
}
