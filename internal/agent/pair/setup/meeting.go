package setup

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/pair"
)

const (
	handshakeTimeout = 20 * time.Second
	maxMeetingBytes  = 1 << 20
)

// The hosts meet over one connection. The inviter sends an invitation, the joiner a reply, the inviter an empty
// verdict, and the joiner an empty receipt once it has stored the config. Either can send a problem in place of its turn.
type (
	invitation struct {
		// Config lacks its second host, unless that is to be replaced.
		Config    pair.Config
		Replaced  pair.Host
		DiskBytes int64
		Endpoints []endpoint
	}
	reply struct {
		Host      pair.Host
		Endpoints []endpoint
	}
	message[Body any] struct {
		Body    Body
		Problem string
	}
)

func (i invitation) replaces() bool { return i.Replaced.Name != "" }

var errWrongCode = errors.New("the other side has another code")

// meetingTLS lets in only who knows the code: both sides derive the same key from it, and demand that of each other.
func meetingTLS(code string) (*tls.Config, error) {
	key := ed25519.NewKeyFromSeed(derive(strings.ToUpper(strings.TrimSpace(code)), "meeting", ed25519.SeedSize))
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errWrongCode
			}
			return nil
		},
	}, err
}

// meeting is one side of that connection. It has no deadline, since reading a disk through can take hours.
type meeting struct {
	conn    net.Conn
	decoder *json.Decoder
}

// meet makes the handshake. The connection ends with the context.
func meet(ctx context.Context, conn *tls.Conn) (meeting, error) {
	context.AfterFunc(ctx, func() { conn.Close() })
	bounded, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return meeting{conn, json.NewDecoder(io.LimitReader(conn, maxMeetingBytes))}, conn.HandshakeContext(bounded)
}

// send tells the other side of a problem if there is one, and then returns that.
func send[Body any](m meeting, body Body, problem error) error {
	if problem != nil {
		_ = json.NewEncoder(m.conn).Encode(message[*struct{}]{Problem: problem.Error()})
		return problem
	}
	return json.NewEncoder(m.conn).Encode(message[Body]{Body: body})
}

func receive[Body any](m meeting) (Body, error) {
	var got message[Body]
	if err := m.decoder.Decode(&got); err != nil {
		return got.Body, fmt.Errorf("the other host has broken off: %w", err)
	}
	if got.Problem != "" {
		return got.Body, fmt.Errorf("the other host says: %s", got.Problem)
	}
	return got.Body, nil
}
