package setup

import (
	"bytes"
	"crypto/hkdf"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"text/template"

	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/base/atomicfile"
)

const (
	drbdDir      = "/etc/drbd.d"
	drbdFile     = drbdDir + "/lunar.res"
	corosyncFile = "/etc/corosync/corosync.conf"
	agentsDir    = "/usr/lib/ocf/resource.d"
	unitsDir     = "/etc/systemd/system"
	// pacemakerDir holds Pacemaker's config, with its earlier versions.
	pacemakerDir = "/var/lib/pacemaker/cib"
)

//go:embed files
var sources embed.FS

var ports = struct{ Replication, Meeting, Cluster, SecondLink, ISCSI, API uint16 }{7789, 7790, 5405, 5406, 3260, 8443}

// settings are what the templates are filled from. Each text in them has passed a check of its characters.
type settings struct {
	pair.Config
	// Program is the path of array-agent.
	Program string
}

func (settings) Ports() any            { return ports }
func (settings) Preferred() string     { return pair.Preferred.Name }
func (s settings) ClusterName() string { return clusterName(s.Config) }
func (s settings) DRBDSecret() string  { return hex.EncodeToString(derive(s.Secret, "drbd", 24)) }

// TwoLinks reports whether Corosync has a way between the hosts beside the replication link.
func (s settings) TwoLinks() bool {
	return !slices.ContainsFunc(s.Hosts[:], func(h pair.Host) bool { return h.Second == h.Replication })
}

func (s settings) Addresses() []netip.Addr { return movingAddresses(s.Config) }

// clusterName is each pair's own, so that one witness can serve several.
func clusterName(c pair.Config) string { return "lunar-" + c.Pool }

// movingAddresses has each once, since the API may share a portal's.
func movingAddresses(c pair.Config) []netip.Addr {
	return slices.Compact(slices.SortedFunc(slices.Values(append([]netip.Addr{c.API}, c.Portals...)), netip.Addr.Compare))
}

func derive(secret, purpose string, length int) []byte {
	key, err := hkdf.Key(sha256.New, []byte(secret), nil, purpose, length)
	if err != nil {
		panic(err) // Only a length of several KiB is refused.
	}
	return key
}

// render takes the name of an embedded template, in which a mistake is this package's.
func (s settings) render(name string) []byte {
	var text bytes.Buffer
	if err := template.Must(template.ParseFS(sources, "files/"+name)).Execute(&text, s); err != nil {
		panic(err)
	}
	return text.Bytes()
}

type file struct {
	path    string
	mode    fs.FileMode
	content []byte
}

func (s settings) drbdFile() file { return file{drbdFile, 0o600, s.render("drbd.res")} }

// clusterFiles end with Corosync's config, which so marks a host that has been enlisted.
func (s settings) clusterFiles() []file {
	return []file{
		{agentsDir + "/lunar/array", 0o755, s.render("resource-agent")},
		{agentsDir + "/lunar/link", 0o755, s.render("resource-agent")},
		{unitsDir + "/array-agent.service.d/pair.conf", 0o644, s.render("agent-unit.conf")},
		{unitsDir + "/corosync.service.d/pair.conf", 0o644, s.render("corosync-unit.conf")},
		{unitsDir + "/pacemaker.service.d/pair.conf", 0o644, s.render("pacemaker-unit.conf")},
		{"/etc/default/sbd", 0o644, s.render("sbd")},
		{"/etc/corosync/authkey", 0o400, derive(s.Secret, "corosync", 256)},
		{corosyncFile, 0o644, s.render("corosync.conf")},
	}
}

func (f file) write() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(f.path, f.content, f.mode)
}
