package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/lio"
	"github.com/lunar-csi/lunar/internal/agent/observe"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/version"
	"github.com/lunar-csi/lunar/internal/base/wait"
)

const (
	readTimeout     = 30 * time.Second
	idleTimeout     = 2 * time.Minute
	maxHeaderBytes  = 16 << 10
	sweepInterval   = time.Minute
	shutdownTimeout = time.Minute
)

// Serve restores the exports, and serves the API until the context ends. The exports outlive it.
// hostFindings is that of agent.Options.
func Serve(ctx context.Context, configDir string, hostFindings func() []wire.Finding) error {
	config, err := loadConfig(configDir)
	if err != nil {
		return err
	}
	// The exports come first: nodes should get their disks back even if the API cannot start.
	a, target, err := open(ctx, config, hostFindings)
	if err != nil {
		return err
	}
	stopGuarding := target.Guard(ctx)
	defer stopGuarding()
	server, err := newServer(configDir, a, a.Overview)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return err
	}
	klog.InfoS("Serving", "version", version.String(), "address", listener.Addr().String(), "portals", config.Portals)

	stopSweeping := wait.StartEvery(ctx, sweepInterval, func(ctx context.Context) {
		target.PreventRestore()
		a.Sweep(ctx)
	})
	err = serveUntil(ctx, server, listener)
	stopSweeping()
	target.PreventRestore()
	if err != nil {
		return err
	}
	klog.InfoS("Stopped; the volumes stay exported")
	return a.Close()
}

func open(ctx context.Context, config Config, hostFindings func() []wire.Finding) (*agent.Agent, *lio.Target, error) {
	// A signal must not cut an LVM command short.
	ctx = context.WithoutCancel(ctx)
	if err := config.mount(ctx); err != nil {
		return nil, nil, err
	}
	serial, err := config.serial(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := lio.Load(ctx); err != nil {
		return nil, nil, err
	}
	options, target, err := config.options(serial)
	if err != nil {
		return nil, nil, err
	}
	options.HostFindings = hostFindings
	target.PreventRestore()
	a, err := agent.Open(ctx, options)
	return a, target, err
}

// newServer reads the tokens and the certificate at each use, so that both can be replaced while it runs.
func newServer(configDir string, api http.Handler, source observe.Source) (*http.Server, error) {
	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(filepath.Join(configDir, certFile), filepath.Join(configDir, keyFile))
		if err != nil {
			return nil, fmt.Errorf("load %s and %s from %s: %w", certFile, keyFile, configDir, err)
		}
		return &pair, nil
	}
	_, tokenErr := readToken(configDir, tokenFile)
	_, certificateErr := certificate(nil)
	return &http.Server{
		Handler:        newHandler(configDir, api, source),
		TLSConfig:      &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate},
		ReadTimeout:    readTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       klog.NewStandardLogger("INFO"),
	}, errors.Join(tokenErr, certificateErr)
}

func serveUntil(ctx context.Context, server *http.Server, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		return fmt.Errorf("stopped in the middle of a change, which the next start will finish or undo: %w", err)
	}
	return nil
}
