package lio

import (
	"errors"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	requireCHAP = "attrib/authentication"
	// queueDepth is written last, so it also marks an ACL as complete. It must differ from LIO's default of 64:
	// changing it ends any session that got in before the credentials were set.
	queueDepth = "128"
)

func aclSettings(chap wire.CHAP) []setting {
	settings := []setting{
		{"auth/userid", chap.User}, {"auth/password", chap.Password},
		{"auth/userid_mutual", chap.MutualUser}, {"auth/password_mutual", chap.MutualPassword},
	}
	if chap.User != "" {
		settings = append(settings, setting{requireCHAP, "1"})
	}
	return append(settings, setting{"cmdsn_depth", queueDepth})
}

func (t *Target) Admit(iqn string, chap wire.CHAP) error {
	return t.withACL(iqn, func() error {
		acl, settings := t.acl(iqn), aclSettings(chap)
		if !slices.ContainsFunc(settings, func(s setting) bool { return acl.at(s.name).read() != s.value }) {
			return nil
		}
		if len(acl.glob("lun_*")) > 0 {
			return acl.set(settings...)
		}
		// Removing the ACL ends its sessions.
		if err := acl.remove(); err != nil {
			return err
		}
		if err := acl.make(); err != nil {
			return err
		}
		if chap.User != "" && !acl.at(requireCHAP).exists() {
			return errors.Join(array.Errorf(array.ErrUnsupported, "CHAP needs Linux 6.0 or later on the array"), acl.remove())
		}
		if err := acl.set(settings...); err != nil {
			return errors.Join(err, acl.remove())
		}
		return nil
	})
}

func (t *Target) LoggedIn(iqn string) bool {
	return strings.Contains(t.acl(iqn).at("info").read(), "Session State:")
}
