// Package registration announces the node service to the kubelet.
package registration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	registrationv1 "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/server"
)

const (
	registryDir = "plugins_registry"
	// The kubelet wants the spec's major version, and compares only that.
	specVersion   = "1.0.0"
	checkInterval = time.Minute
)

// Registrar serves the socket that the kubelet watches for.
type Registrar struct {
	registrationv1.UnimplementedRegistrationServer
	socket, endpoint string
	interval         time.Duration
	status           atomic.Pointer[error]
}

// New checks the kubelet's directory. endpoint is the CSI socket's path, as the kubelet sees it.
func New(kubeletDir, endpoint string) (*Registrar, error) {
	for _, name := range []string{registryDir, "pods"} {
		if info, err := os.Stat(filepath.Join(kubeletDir, name)); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("%s is not a kubelet's directory, since it has no %s in it: "+
				"set --kubelet-dir to the kubelet's --root-dir, mounted at the same path as on the host", kubeletDir, name)
		}
	}
	r := &Registrar{socket: filepath.Join(kubeletDir, registryDir, ids.DriverName+"-reg.sock"), endpoint: endpoint, interval: checkInterval}
	r.setStatus(r.unanswered())
	return r, nil
}

func (r *Registrar) unanswered() error {
	return fmt.Errorf("the kubelet has not answered at %s: check that it runs, and that --kubelet-dir is its --root-dir", r.socket)
}

// Status returns nil once the kubelet has accepted the driver, and else the reason.
func (r *Registrar) Status() error { return *r.status.Load() }

func (r *Registrar) setStatus(err error) { r.status.Store(&err) }

// Run keeps the driver registered until the context ends. A new socket makes the kubelet try again.
func (r *Registrar) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := r.offer(ctx); err != nil {
			return fmt.Errorf("register with the kubelet: %w", err)
		}
	}
	return nil
}

// offer serves one socket for as long as it keeps the driver registered.
func (r *Registrar) offer(ctx context.Context) error {
	listener, err := server.Listen(r.socket)
	if err != nil {
		return err
	}
	service := grpc.NewServer()
	registrationv1.RegisterRegistrationServer(service, r)
	var serving sync.WaitGroup
	// Serve closes the listener, which removes the socket. If it fails, the check below sees that.
	serving.Go(func() { _ = service.Serve(listener) })
	defer serving.Wait()
	defer service.Stop()
	ended := wait.PollUntilContextCancel(ctx, r.interval, false, func(context.Context) (bool, error) {
		if _, err := os.Lstat(r.socket); err != nil {
			r.setStatus(r.unanswered())
		}
		return false, r.Status()
	})
	if ctx.Err() == nil {
		klog.ErrorS(ended, "Not registered with the kubelet; trying again")
	}
	return nil
}

// GetInfo tells the kubelet where the node service is.
func (r *Registrar) GetInfo(context.Context, *registrationv1.InfoRequest) (*registrationv1.PluginInfo, error) {
	return &registrationv1.PluginInfo{
		Type: registrationv1.CSIPlugin, Name: ids.DriverName, Endpoint: r.endpoint, SupportedVersions: []string{specVersion},
	}, nil
}

// NotifyRegistrationStatus takes the kubelet's verdict.
func (r *Registrar) NotifyRegistrationStatus(_ context.Context, status *registrationv1.RegistrationStatus) (*registrationv1.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		r.setStatus(nil)
		klog.InfoS("Registered with the kubelet", "endpoint", r.endpoint)
	} else {
		err := errors.New("the kubelet refused the driver: " + status.GetError())
		r.setStatus(err)
		klog.ErrorS(err, "Not registered with the kubelet", "endpoint", r.endpoint)
	}
	return &registrationv1.RegistrationStatusResponse{}, nil
}
