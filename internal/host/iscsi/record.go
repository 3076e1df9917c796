package iscsi

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Node records are edited as files, because iscsiadm takes CHAP secrets only as process arguments.
const (
	// A static record has no use for this field, and it survives iscsiadm's rewrites, so it marks Lunar's own.
	ownerKey          = "node.discovery_address"
	ownerMark         = "v1." + ids.DriverName
	userKey           = "node.session.auth.username"
	passwordKey       = "node.session.auth.password"
	mutualUserKey     = "node.session.auth.username_in"
	mutualPasswordKey = "node.session.auth.password_in"
	discoveryTypeKey  = "node.discovery_type"
	replacementKey    = "node.session.timeo.replacement_timeout"
	recordEnd         = "# END RECORD"
)

// The host's replacement_timeout counts up to this many seconds, as long as Lunar's multipath settings queue I/O.
const maxReplacementTimeout = 600

type setting struct{ key, value string }

// record is one of open-iscsi's node records: how to log in to one portal of one target.
type record struct {
	database, path string
	text           string
}

// records returns the records of a target, or with "*" of all targets.
func records(root, target string) []record {
	var found []record
	for _, dir := range databasesIn(root) {
		// A record is a file per portal until its portal group is known, and then a file per interface.
		for _, layout := range []string{"*", "*/*"} {
			paths, _ := filepath.Glob(filepath.Join(root+dir, "nodes", target, layout))
			for _, path := range paths {
				if text, err := os.ReadFile(path); err == nil {
					found = append(found, record{database: root + dir, path: path, text: string(text)})
				}
			}
		}
	}
	return found
}

func splitSetting(line string) setting {
	key, value, _ := strings.Cut(line, "=")
	return setting{strings.TrimSpace(key), strings.TrimSpace(value)}
}

func (r record) get(key string) string {
	for line := range strings.Lines(r.text) {
		if s := splitSetting(line); s.key == key {
			return s.value
		}
	}
	return ""
}

func (r record) target() string { return r.get("node.name") }
func (r record) ours() bool     { return r.get(ownerKey) == ownerMark }

func (r record) portal() netip.AddrPort {
	address, _ := netip.ParseAddr(r.get("node.conn[0].address"))
	port, _ := strconv.ParseUint(r.get("node.conn[0].port"), 10, 16)
	return netip.AddrPortFrom(address, uint16(port))
}

func (r record) chap() array.CHAP {
	return array.CHAP{
		User: r.get(userKey), Password: r.get(passwordKey),
		MutualUser: r.get(mutualUserKey), MutualPassword: r.get(mutualPasswordKey),
	}
}

// with returns the record's text with these settings in place of its own. An empty value unsets the key.
func (r record) with(settings []setting) string {
	var text strings.Builder
	for line := range strings.Lines(r.text) {
		key := splitSetting(line).key
		if key != recordEnd && !slices.ContainsFunc(settings, func(s setting) bool { return s.key == key }) {
			text.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	for _, s := range settings {
		if s.value != "" {
			fmt.Fprintf(&text, "%s = %s\n", s.key, s.value)
		}
	}
	return text.String() + recordEnd + "\n"
}

func (r record) update(settings []setting) error {
	return atomicfile.WriteVia(r.database, r.path, []byte(r.with(settings)), 0o600)
}

// loginSettings keep the host from logging in or scanning by itself, and leave retries to Kubernetes.
func loginSettings(initiator string, chap array.CHAP) []setting {
	method := "None"
	if chap.User != "" {
		method = "CHAP"
	}
	return []setting{
		{ownerKey, ownerMark},
		{"iface.initiatorname", initiator},
		{"node.startup", "manual"},
		{"node.conn[0].startup", "manual"},
		{"node.session.scan", "manual"},
		{"node.session.initial_login_retry_max", "1"},
		{"node.session.auth.authmethod", method},
		{userKey, chap.User},
		{passwordKey, chap.Password},
		{mutualUserKey, chap.MutualUser},
		{mutualPasswordKey, chap.MutualPassword},
	}
}

// sessionSettings replace what a new record inherits from iscsid.conf by open-iscsi's defaults. A host that boots from
// iSCSI has pings off and waits for a day, so a dead path would go unnoticed, and hold up failover and teardown.
func sessionSettings(inherited record) []setting {
	settings := []setting{
		{"node.session.nr_sessions", "1"},
		{"node.session.reopen_max", "0"},
		{"node.conn[0].timeo.noop_out_interval", "5"},
		{"node.conn[0].timeo.noop_out_timeout", "5"},
		{"node.conn[0].timeo.login_timeout", "15"},
		{"node.conn[0].timeo.logout_timeout", "15"},
	}
	// Without multipathd, this one is how an administrator chooses the longest outage to survive.
	// A negative one means for ever.
	switch seconds, _ := strconv.Atoi(inherited.get(replacementKey)); {
	case seconds == 0:
		settings = append(settings, setting{replacementKey, "120"})
	case seconds < 0 || seconds > maxReplacementTimeout:
		settings = append(settings, setting{replacementKey, strconv.Itoa(maxReplacementTimeout)})
	}
	return settings
}
