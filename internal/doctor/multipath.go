package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/multipath"
)

const (
	multipathdTimeout = 10 * time.Second
	inMultipathConf   = " in /etc/multipath.conf or /etc/multipath/conf.d, and then:"
	reconfigure       = "multipathd reconfigure"
)

var installMultipath = Fix{
	Text:   "Install multipath-tools on the host, and start multipathd.",
	Debian: "apt-get install multipath-tools && systemctl enable --now multipathd",
	RedHat: "dnf install device-mapper-multipath && mpathconf --enable --with_multipathd y",
}

// LacksMultipathd tells the one warning that is a failure for a volume with several portals.
func (c Check) LacksMultipathd() bool { return c.Status == Warning && c.Fix == installMultipath }

func (m machine) multipath(ctx context.Context) []Check {
	ctx, cancel := context.WithTimeout(ctx, multipathdTimeout)
	defer cancel()
	text, err := m.multipathConfig(ctx)
	config := parseMultipathConfig(text)
	restart := command("Restart it, and read its log.", "systemctl restart multipathd; journalctl -u multipathd")
	var daemon Check
	switch {
	case errors.Is(err, multipath.ErrNoDaemon) && slices.Contains(m.listeners(), multipath.DaemonSocket):
		daemon = warn(command("Start it, and check again.", "systemctl enable --now multipathd"),
			"multipathd waits for its first call, so its settings cannot be checked")
	case errors.Is(err, multipath.ErrNoDaemon):
		daemon = warn(installMultipath, "multipathd is not running, so volumes with several portals cannot be mounted")
	case err != nil:
		daemon = fail(restart, "%v", err)
	case config["defaults"] == nil:
		daemon = fail(restart, "multipathd answered %.80q when asked for its settings", text)
	case m.findMultipath() != nil:
		daemon = fail(installMultipath, "multipathd runs, but the program multipath is not beside it")
	default:
		return []Check{pass("running").named("multipathd"), blacklist(config).named("blacklist"), settings(config).named("multipath")}
	}
	return []Check{daemon.named("multipathd")}
}

func settings(config multipathConfig) Check {
	// Lunar finds a map by the WWID that the array reports. Without an attribute, multipathd asks the disk.
	for _, section := range []string{"overrides", "defaults"} {
		attribute, set := config.value(section, "uid_attribute")
		if attribute != "" && attribute != "ID_SERIAL" {
			return fail(command("Remove uid_attribute from "+section+inMultipathConf, reconfigure),
				"%s has uid_attribute %s, so Lunar would not find its maps by their WWID", section, attribute)
		} else if set {
			break
		}
	}
	if retry, _ := config.value("overrides", "no_path_retry"); retry == "fail" || retry == "0" {
		return warn(command("Remove no_path_retry from overrides"+inMultipathConf, reconfigure),
			"overrides has no_path_retry %s, so even a short loss of all paths stops a filesystem", retry)
	}
	return pass("no setting harms Lunar")
}

// multipathConfig holds the entries of each top-level section.
type multipathConfig map[string][]multipathEntry

// multipathEntry is a key with its value or, for a device, with its vendor and product.
type multipathEntry struct{ key, value, vendor, product string }

// parseMultipathConfig reads what multipathd prints, which has one entry or brace on each line.
func parseMultipathConfig(text string) multipathConfig {
	config := multipathConfig{}
	section, depth := "", 0
	for line := range strings.Lines(text) {
		key, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, entries := strings.Trim(rest, `"`), config[section]
		switch {
		case key == "}":
			depth = max(depth-1, 0)
		case depth == 0:
			section = key
		case depth == 1:
			config[section] = append(entries, multipathEntry{key: key, value: value})
		case key == "vendor":
			entries[len(entries)-1].vendor = value
		case key == "product":
			entries[len(entries)-1].product = value
		}
		if rest == "{" && key != "}" {
			depth++
		}
	}
	return config
}

func (c multipathConfig) value(section, key string) (value string, set bool) {
	for _, entry := range c[section] {
		if entry.key == key {
			value, set = entry.value, true
		}
	}
	return value, set
}
