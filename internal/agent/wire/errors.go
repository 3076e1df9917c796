package wire

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/lunar-csi/lunar/pkg/array"
)

// Error is the body of every reply that is not a success.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

const codeUnavailable = "Unavailable"

// An unknown outcome comes first: it outweighs any other kind that the same error wraps.
var codes = []struct {
	kind   error
	code   string
	status int
}{
	{array.ErrUnavailable, codeUnavailable, http.StatusServiceUnavailable},
	{array.ErrNotFound, "NotFound", http.StatusNotFound},
	{array.ErrExists, "Exists", http.StatusConflict},
	{array.ErrInUse, "InUse", http.StatusConflict},
	{array.ErrLimit, "Limit", http.StatusConflict},
	{array.ErrNoSpace, "NoSpace", http.StatusInsufficientStorage},
	{array.ErrDenied, "Denied", http.StatusUnauthorized},
	{array.ErrInvalid, "Invalid", http.StatusBadRequest},
	{array.ErrUnsupported, "Unsupported", http.StatusNotImplemented},
}

// EncodeError returns the reply for an error.
func EncodeError(err error) (status int, body Error) {
	for _, c := range codes {
		if errors.Is(err, c.kind) {
			return c.status, Error{Code: c.code, Message: err.Error()}
		}
	}
	return http.StatusServiceUnavailable, Error{Code: codeUnavailable, Message: err.Error()}
}

// DecodeError is the inverse of EncodeError. It returns nil for a reply that is not an agent's.
func DecodeError(status int, body []byte) error {
	var reply Error
	if json.Unmarshal(body, &reply) == nil {
		for _, c := range codes {
			if c.code == reply.Code && c.status == status {
				return array.Errorf(c.kind, "%s", reply.Message)
			}
		}
	}
	return nil
}
