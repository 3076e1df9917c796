//go:build kubernetes

// Package quickstart follows docs/using/quickstart.md on Debian 13, and then reboots the machines under a writer.
package quickstart

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	repository = "../.."
	user       = "reader"

	// No registry is in reach. This builds the same Dockerfile into an archive, which the nodes then import.
	dockerStandIn = `#!/bin/bash
for word; do
	case ${previous-} in
	--tag) export IMAGE=$word ;;
	--build-arg) export "$word" ;;
	esac
	previous=$word
done
exec hack/image.sh
`
	// The lab's own builds take the names of the images that a cluster would pull.
	nameImages = `export CONTAINERD_NAMESPACE=k8s.io
		for image in $(ctr images list --quiet | grep "^$1/"); do ctr images tag "$image" "registry.k8s.io/sig-storage/${image##*/}"; done
		ctr images tag "$2" docker.io/library/busybox:1.37`
	addUser = `useradd --create-home --shell /bin/bash --password '*' "$1"
		echo "$1 ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"
		chmod a+r /etc/lab/authorized_keys`
	sshConfig = "User %s\nIdentityFile %s\nIdentitiesOnly yes\nUserKnownHostsFile %s\nStrictHostKeyChecking accept-new\nBatchMode yes\n"
)

// reader has what the page asks for under "Before you start".
type reader struct {
	lab     *lab.Lab
	cluster *kube.Cluster
	// sections holds the page's commands by their heading, until they have been run.
	sections map[string]string
}

func TestQuickStart(t *testing.T) {
	t.Setenv(lab.GuestVariable, string(lab.Debian13))
	r := &reader{sections: readPage(t)}
	putToolsOnPath(t)
	// Building comes first, so that idle machines do not compete with the compiler.
	run(t, exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", r.take(t, "Build")))
	require.NoError(t, kube.Prepare(t.Context()))
	r.boot(t)

	prepare := r.take(t, "Prepare the nodes")
	for _, node := range r.lab.Nodes() {
		r.shell(t, `ssh "$1" "set -e; $2"`, node.IP(lab.Management), prepare)
	}
	r.shell(t, r.take(t, "Install"))
	assert.Regexp(t, `(?m)^/dev/\S+\s.* /data$`, r.shell(t, r.take(t, "See it work")))
	require.Empty(t, r.sections, "the page has commands that this test does not run")
	r.shell(t, `until kubectl exec hello -- test -s /data/started; do ((SECONDS < 60)); sleep 1; done`)

	w := r.startWriterPod(t)
	_ = t.Run("TheAgentIsKilled", w.testKilledAgent) &&
		t.Run("TheArrayReboots", w.testArrayReboot) &&
		t.Run("ANodeReboots", w.testNodeReboot) &&
		t.Run("NothingIsLeft", r.testNothingIsLeft)
}

func readPage(t *testing.T) map[string]string {
	page, err := os.ReadFile(repository + "/docs/using/quickstart.md")
	require.NoError(t, err)
	sections, heading := map[string]string{}, ""
	for _, match := range regexp.MustCompile("(?ms)^#+ ([^\n]*)|^```[^\n]*\n(.*?)^```").FindAllStringSubmatch(string(page), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			sections[heading] += match[2]
		}
	}
	return sections
}

func (r *reader) take(t *testing.T, heading string) string {
	require.Contains(t, r.sections, heading)
	defer delete(r.sections, heading)
	return r.sections[heading]
}

// putToolsOnPath gives ssh and scp the lab's key, as ~/.ssh/config would.
func putToolsOnPath(t *testing.T) {
	dir := t.TempDir()
	config := filepath.Join(dir, "config")
	files := map[string]string{
		"docker": dockerStandIn,
		"config": fmt.Sprintf(sshConfig, user, lab.SSHKeyFile, filepath.Join(dir, "known_hosts")),
	}
	for _, name := range []string{"ssh", "scp"} {
		program, err := exec.LookPath(name)
		require.NoError(t, err, "install openssh-client")
		files[name] = fmt.Sprintf("#!/bin/sh\nexec %q -F %q \"$@\"\n", program, config)
	}
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700))
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func (r *reader) boot(t *testing.T) {
	var err error
	r.lab, err = lab.Open(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.lab.Close()) })
	require.False(t, r.lab.Joined(), "the quick start needs new machines: run `lab down` first")
	r.lab.DumpOnFailure(t)
	r.cluster, err = kube.OpenControlPlane(t.Context(), r.lab)
	require.NoError(t, err)
	r.cluster.DumpOnFailure(t)
	r.cluster.UsualKubeletDir = true

	group, ctx := errgroup.WithContext(t.Context())
	for _, node := range r.lab.Nodes() {
		group.Go(func() error {
			if err := r.cluster.AddNode(ctx, node); err != nil {
				return err
			}
			err := errors.Join(r.cluster.Import(ctx, repository+"/dist/lunar-image.tar", node), r.cluster.ImportSidecars(ctx, node))
			if err == nil {
				_, err = node.Script(ctx, nameImages, kube.SidecarRegistry, kube.BusyboxImage)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	for _, vm := range r.lab.VMs() {
		rig.Sh(t, vm, addUser, user)
	}
}

// shell runs a script on the reader's own machine, in the repository.
func (r *reader) shell(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd, err := kube.Shell(t.Context(), script, args...)
	require.NoError(t, err)
	return run(t, cmd)
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var complaints strings.Builder
	cmd.Dir, cmd.Stderr = repository, &complaints
	began := time.Now()
	output, err := cmd.Output()
	t.Logf("after %s:\n%s%s", time.Since(began).Round(time.Second), output, complaints.String())
	require.NoError(t, err, "%q", cmd.Args)
	return strings.TrimSpace(string(output))
}

func (r *reader) testNothingIsLeft(t *testing.T) {
	r.shell(t, `kubectl delete pods --all --timeout=5m
		kubectl delete --ignore-not-found --timeout=5m --filename deploy/kubernetes/examples/claim.yaml
		while [[ $(kubectl get pv --output=name) ]]; do ((SECONDS < 600)); sleep 1; done`)
	for _, node := range r.lab.Nodes() {
		rig.Eventually(t, func() error { return rig.CheckNodeClean(t.Context(), node) })
	}
	assert.Empty(t, rig.Sh(t, r.lab.Array, `find /run/array-agent -name '*.img'`))
}
