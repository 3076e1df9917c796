package nimble

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// chapLock covers all CHAP users, since an update replaces a user's whole list of initiators.
const chapLock = "chap"

var (
	chapUserPattern     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.:-]{0,63}$`)
	chapPasswordPattern = regexp.MustCompile(`^[!-~]{12,16}$`)
)

type boundIQN struct {
	Name string `json:"name"`
}

type chapUser struct {
	object
	Description string `json:"description"`
	// IQNs are the initiators that log in to the group's target as this user.
	IQNs []boundIQN `json:"initiator_iqns"`
}

type chapChange struct {
	Name        string      `json:"name,omitempty"`
	Description string      `json:"description,omitempty"`
	Password    string      `json:"password,omitempty"`
	IQNs        *[]boundIQN `json:"initiator_iqns,omitempty"`
}

func checkCHAP(chap array.CHAP) error {
	switch {
	case chap == array.CHAP{}:
	case chap.MutualUser != "":
		return array.Errorf(array.ErrUnsupported, "a Nimble array has no mutual CHAP: remove mutualChapUser and mutualChapPassword from the Secret")
	case !chapUserPattern.MatchString(chap.User):
		return array.Errorf(array.ErrInvalid, "chapUser must be at most 64 letters, digits, dots, colons and dashes on a Nimble array, and start with a letter or digit")
	case !chapPasswordPattern.MatchString(chap.Password) || strings.ContainsAny(chap.Password, "`&^[];"):
		return array.Errorf(array.ErrInvalid, "chapPassword must have 12 to 16 characters on a Nimble array, and no space or any of `&^[];: use letters and digits")
	}
	return nil
}

// chapUserOf returns the zero value if the initiator reaches the volume without CHAP.
func (b *backend) chapUserOf(ctx context.Context, v volume, r record, iqn string) (chapUser, error) {
	switch {
	case v.groupScoped():
		return b.boundUser(ctx, iqn)
	case r.CHAPUserID == "":
		return chapUser{}, nil
	}
	return getLinked[chapUser](ctx, b.api, chapUsers, r.CHAPUserID)
}

func (b *backend) boundUser(ctx context.Context, iqn string) (chapUser, error) {
	users, err := list[chapUser](ctx, b.api, chapUsers, nil)
	for _, user := range users {
		if slices.ContainsFunc(user.IQNs, func(bound boundIQN) bool { return strings.EqualFold(bound.Name, iqn) }) {
			return user, nil
		}
	}
	return chapUser{}, err
}

// prepareCHAP sets up a host's login to a volume, and returns the user that its access record must name.
func (b *backend) prepareCHAP(ctx context.Context, v volume, req array.GrantRequest) (userID string, err error) {
	if req.CHAP.User == "" && !v.groupScoped() {
		return "", nil
	}
	err = b.locked(ctx, chapLock, func() error {
		user, err := b.ensureUser(ctx, req.CHAP)
		if err != nil || !v.groupScoped() {
			userID = user.ID
			return err
		}
		return b.bind(ctx, req.Host.IQN, user)
	})
	return userID, err
}

// ensureUser never changes the password of a user that somebody else made, whose hosts would be locked out.
func (b *backend) ensureUser(ctx context.Context, chap array.CHAP) (chapUser, error) {
	if chap.User == "" {
		return chapUser{}, nil
	}
	user, err := find[chapUser](ctx, b.api, chapUsers, chap.User, nil)
	switch {
	case errors.Is(err, array.ErrNotFound):
		user.ID, err = b.create(ctx, chapUsers, chapChange{Name: chap.User, Description: b.makersMark(), Password: chap.Password}, chap.Password)
	case err == nil && user.Description == b.makersMark():
		// The array never tells a password, so there is nothing to compare with.
		err = b.update(ctx, chapUsers, user.ID, chapChange{Password: chap.Password}, chap.Password)
	}
	return user, err
}

// bind makes an initiator log in to the group's target as a user, or without CHAP for the zero value.
func (b *backend) bind(ctx context.Context, iqn string, user chapUser) error {
	switch bound, err := b.boundUser(ctx, iqn); {
	case err != nil || bound.ID == user.ID:
		return err
	case bound.ID != "" && bound.Description != b.makersMark():
		return array.Errorf(array.ErrInUse, "the array has initiator %s log in as CHAP user %s, which this cluster did not make: "+
			"name that user in the class's Secret, or unbind the initiator on the array", iqn, bound.Name)
	case user.ID == "":
		others := kit.Keep(bound.IQNs, func(other boundIQN) bool { return !strings.EqualFold(other.Name, iqn) })
		return b.update(ctx, chapUsers, bound.ID, chapChange{IQNs: &others})
	}
	return b.update(ctx, chapUsers, user.ID, chapChange{IQNs: new(append(user.IQNs, boundIQN{iqn}))})
}
