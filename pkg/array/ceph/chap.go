package ceph

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"github.com/lunar-csi/lunar/pkg/array"
)

var (
	validCHAPUser     = regexp.MustCompile(`^[\w.:@-]{8,64}$`)
	validCHAPPassword = regexp.MustCompile(`^[\w@/-]{12,16}$`)
)

// checkCHAP refuses credentials that the gateway would, and a mix of clients with and without: once one has
// CHAP the target asks it of all, and the others lose their volumes at their next login.
func checkCHAP(t target, iqn string, chap array.CHAP) error {
	for _, pair := range [][2]string{{chap.User, chap.Password}, {chap.MutualUser, chap.MutualPassword}} {
		if pair != [2]string{} && (!validCHAPUser.MatchString(pair[0]) || !validCHAPPassword.MatchString(pair[1])) {
			return array.Errorf(array.ErrInvalid, "the gateway takes CHAP users of 8 to 64 letters, digits and .:@_- and "+
				"passwords of 12 to 16 letters, digits and @_/-: correct the Secret")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Clients)) {
		switch other := t.Clients[name]; {
		case name == iqn:
		case chap.User == "" && other.Auth.User != "":
			return array.Errorf(array.ErrInvalid, "client %s has CHAP, so the target asks it of all: give the class a CHAP Secret", name)
		case chap.User != "" && other.Auth.User == "" && len(other.LUNs) > 0:
			return array.Errorf(array.ErrInvalid, "client %s has disks and no CHAP, and could no longer log in if another had CHAP: "+
				"use CHAP for all of the target's clients or for none", name)
		}
	}
	return nil
}

// setAuth also sends the client's list of disks to every gateway again.
func (g *gateway) setAuth(ctx context.Context, target, iqn string, chap array.CHAP) error {
	return g.send(ctx, http.MethodPut, url.Values{
		"username": {chap.User}, "password": {chap.Password},
		"mutual_username": {chap.MutualUser}, "mutual_password": {chap.MutualPassword},
	}, "clientauth", target, iqn)
}

// resendClient makes every gateway agree with the config about a client.
func (g *gateway) resendClient(ctx context.Context, target, iqn string) error {
	// The gateways may store the CHAP passwords encrypted.
	c, err := g.readConfig(ctx, url.Values{"decrypt_passwords": {"true"}})
	if err != nil {
		return err
	}
	return g.setAuth(ctx, target, iqn, array.CHAP(c.Targets[target].Clients[iqn].Auth))
}
