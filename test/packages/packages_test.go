//go:build packages

// Package packages installs, upgrades and removes the agent's .deb and .rpm with the real dpkg and rpm. Each works in a
// root directory of its own, where a stand-in for systemctl notes its calls.
package packages

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const name = "lunar-array-agent"

// format is a kind of package. Its commands take the root directory or the package's file as the next argument.
type format struct {
	extension, unit, licence string
	install, remove          []string
	// describe prints the version, the architecture and the dependencies.
	describe []string
	// arm64 is the format's name for that architecture.
	arm64 string
}

var formats = []format{{
	extension: "deb", unit: "lib/systemd/system/array-agent.service", licence: "usr/share/doc/" + name + "/copyright",
	install:  []string{"dpkg", "--log=/dev/null", "--force-depends", "--force-architecture", "--refuse-downgrade", "--install", "--root"},
	remove:   []string{"dpkg", "--log=/dev/null", "--purge", "--root"},
	describe: []string{"dpkg-deb", "--showformat=${Version} ${Architecture} ${Depends}", "--show"},
	arm64:    "arm64",
}, {
	extension: "rpm", unit: "usr/lib/systemd/system/array-agent.service", licence: "usr/share/licenses/" + name + "/LICENSE",
	install:  []string{"rpm", "--noplugins", "--nodeps", "--ignorearch", "--upgrade", "--root"},
	remove:   []string{"rpm", "--noplugins", "--erase", "--root"},
	describe: []string{"rpm", "--query", "--queryformat=%{VERSION} %{ARCH} [%{REQUIRENAME} ]", "--package"},
	arm64:    "aarch64",
}}

func run(t *testing.T, command []string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), command[0], append(command[1:], args...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// build packs a program whose content is the version, and returns the packages' path without its extension.
func build(t *testing.T, version, arch string) string {
	t.Helper()
	dir := t.TempDir()
	program := filepath.Join(dir, "program")
	require.NoError(t, os.WriteFile(program, []byte(version), 0o600))
	run(t, []string{"env", "VERSION=" + version, "SOURCE_DATE_EPOCH=1700000000", "../../hack/package-agent.sh"}, program, arch, dir)
	return filepath.Join(dir, name+"_"+version+"_"+arch+".")
}

// root is a directory with just enough in it to run a package's scripts.
type root string

func newRoot(t *testing.T) root {
	t.Helper()
	r := root(t.TempDir())
	libraries := regexp.MustCompile(`/\S+`).FindAllString(run(t, []string{"ldd", "/bin/sh"}), -1)
	run(t, []string{"cp", "--parents", "--dereference", "--target-directory", string(r), "/bin/sh"}, libraries...)
	r.write(t, "usr/bin/systemctl", "#!/bin/sh\necho \"$*\" >>/calls\n")
	r.write(t, "var/lib/dpkg/status", "")
	return r
}

func (r root) path(file string) string { return filepath.Join(string(r), file) }

func (r root) write(t *testing.T, file, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(r.path(file)), 0o755))
	require.NoError(t, os.WriteFile(r.path(file), []byte(content), 0o755))
}

func (r root) read(t *testing.T, file string, mode fs.FileMode) string {
	t.Helper()
	info, err := os.Stat(r.path(file))
	require.NoError(t, err)
	assert.Equal(t, mode, info.Mode(), file)
	content, err := os.ReadFile(r.path(file))
	require.NoError(t, err)
	return string(content)
}

// systemctlCalls returns the calls since it was last asked.
func (r root) systemctlCalls(t *testing.T) []string {
	t.Helper()
	calls, err := os.ReadFile(r.path("calls"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	require.NoError(t, errors.Join(err, os.Remove(r.path("calls"))))
	return strings.Split(strings.TrimSpace(string(calls)), "\n")
}

func TestInstallUpgradeAndRemove(t *testing.T) {
	candidate, release := build(t, "1.2.3-rc.1", "amd64"), build(t, "1.2.3", "amd64")
	restartIfRunning := []string{"daemon-reload", "try-restart array-agent.service"}
	kept := []string{"etc/array-agent/token", "var/lib/array-agent/volume"}
	for _, f := range formats {
		t.Run(f.extension, func(t *testing.T) {
			r := newRoot(t)
			require.NoError(t, os.MkdirAll(r.path("run/systemd/system"), 0o755))

			run(t, f.install, string(r), candidate+f.extension)
			assert.Equal(t, "1.2.3-rc.1", r.read(t, "usr/bin/array-agent", 0o755))
			unit := r.read(t, f.unit, 0o644)
			assert.Contains(t, unit, "\nExecStart=/usr/bin/array-agent serve")
			assert.NotContains(t, unit, "/usr/local/")
			assert.Contains(t, r.read(t, f.licence, 0o644), "Apache License")
			assert.Equal(t, restartIfRunning, r.systemctlCalls(t))
			for _, file := range kept {
				r.write(t, file, "data")
			}

			run(t, f.install, string(r), release+f.extension)
			assert.Equal(t, "1.2.3", r.read(t, "usr/bin/array-agent", 0o755), "a release follows its candidate")
			assert.Equal(t, restartIfRunning, r.systemctlCalls(t), "an upgrade must not disable the agent")

			run(t, f.remove, string(r), name)
			assert.Equal(t, []string{"disable --now array-agent.service"}, r.systemctlCalls(t))
			assert.NoFileExists(t, r.path("usr/bin/array-agent"))
			assert.NoFileExists(t, r.path(f.unit))
			for _, file := range kept {
				assert.FileExists(t, r.path(file))
			}
		})
	}
}

func TestSystemdNeedNotRun(t *testing.T) {
	packages := build(t, "1.2.3", "amd64")
	for _, f := range formats {
		r := newRoot(t)
		run(t, f.install, string(r), packages+f.extension)
		run(t, f.remove, string(r), name)
		assert.Empty(t, r.systemctlCalls(t), f.extension)
	}
}

func TestMetadata(t *testing.T) {
	packages := build(t, "1.2.3-rc-1", "arm64")
	for _, f := range formats {
		description := run(t, f.describe, packages+f.extension)
		assert.Contains(t, description, "1.2.3~rc~1 "+f.arm64+" ")
		assert.Contains(t, description, "kmod")
		assert.Contains(t, description, "xfsprogs")
	}
}

// The lab's pair runs on an image without recommended packages, so what that image adds is all that a pair needs.
func TestAPairsPackagesBringWhatItsLabHas(t *testing.T) {
	agent := build(t, "1.2.3", "amd64")
	versionBound := regexp.MustCompile(` \(.*?\)`)
	depends := func(role string) []string {
		file := strings.Replace(agent, name, "lunar-array-"+role, 1) + "deb"
		list := run(t, []string{"dpkg-deb", "--showformat=${Depends}", "--show"}, file)
		return strings.Split(versionBound.ReplaceAllString(list, ""), ", ")
	}
	recipe, err := os.ReadFile("../lab/guest/debian13/image.sh")
	require.NoError(t, err)
	inLab := regexp.MustCompile(`packages=\$packages,dmsetup,(\S+)`).FindStringSubmatch(string(recipe))
	require.NotNil(t, inLab)
	assert.Subset(t, append(depends("pair"), depends("witness")...), strings.Split(inLab[1], ","))
	assert.Equal(t, []string{name, "corosync-qnetd"}, depends("witness"))
	assert.Contains(t, depends("pair"), name)
}

func TestTheSameSourceGivesTheSamePackages(t *testing.T) {
	first, second := build(t, "1.2.3", "amd64"), build(t, "1.2.3", "amd64")
	for _, f := range formats {
		run(t, []string{"cmp"}, first+f.extension, second+f.extension)
	}
}
