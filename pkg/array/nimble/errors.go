package nimble

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
)

// code is one of the array's codes. A refusal matches each that it holds, with errors.Is.
type code string

func (c code) Error() string { return string(c) }

const (
	codeJob                code = "SM_async_job_id"
	codeAlready            code = "SM_ealready"
	codeDuplicateInitiator code = "SM_duplicate_initiator"
	codeBeyondLastRow      code = "SM_start_row_beyond_total_rows"
	codeUnauthorized       code = "SM_http_unauthorized"
	codeForbidden          code = "SM_http_forbidden"
)

// kindsOfCodes is searched in order. The status tells too little, and any other code is an outage.
var kindsOfCodes = []struct {
	kind  error
	codes []code
}{
	{array.ErrLimit, []code{
		"SM_too_many", "SM_limit_snap_vol", "SM_limit_snapcoll_volcoll", "SM_limit_volacl", "SM_no_available_lun", "SM_err_max_sessions_reached",
	}},
	// Whatever cause comes with a denial, it proves nothing absent. Too many logins, above, is no bad password.
	{array.ErrDenied, []code{codeUnauthorized, codeForbidden}},
	{array.ErrNotFound, []code{"SM_enoent"}},
	{array.ErrExists, []code{"SM_eexist", "SM_duplicate_initiatorgrp", "SM_acl_scope_overlap", codeDuplicateInitiator, codeAlready}},
	{array.ErrNoSpace, []code{"SM_enospc", "SM_nospace", "SM_folder_enospace", "SM_folder_over_usage_limit", "SM_folder_over_provisioned_limit"}},
	{array.ErrHasDependents, []code{"SM_vol_has_clone", "SM_snap_has_clone", "SM_vol_has_online_snap"}},
	{array.ErrInUse, []code{"SM_vol_has_connections", "SM_vol_assoc_volcoll", "SM_ebusy", "SM_repl_object_busy"}},
	{array.ErrInvalid, []code{
		"SM_invalid_arg_value", "SM_invalid_arg", "SM_einval", "SM_unexpected_arg", "SM_missing_arg", "SM_invalid_keyvalue",
		"SM_encryption_group_cipher_override", "SM_encryption_master_key_missing", "SM_pool_dedupe_incapable",
		"SM_vol_dedupe_thick_prov_invalid", "SM_qos_limit_not_in_range", "SM_invalid_vol_mbps_limit",
	}},
}

type message struct {
	Code      code   `json:"code"`
	Text      string `json:"text"`
	Arguments struct {
		JobID string `json:"job_id"`
	} `json:"arguments"`
}

type refusal []message

func (r refusal) Error() string {
	var parts []string
	for _, m := range r {
		// The first entry only restates the status.
		if len(r) == 1 || !strings.HasPrefix(string(m.Code), "SM_http_") {
			parts = append(parts, fmt.Sprintf("%s (%s)", strings.TrimRight(m.Text, ". "), m.Code))
		}
	}
	return "the array says: " + strings.Join(parts, "; ")
}

func (r refusal) Is(target error) bool {
	c, ok := target.(code)
	return ok && r.has(c)
}

func (r refusal) has(c code) bool {
	return slices.ContainsFunc(r, func(m message) bool { return m.Code == c })
}

func decodeError(_ int, body []byte) error {
	var reply struct {
		Messages refusal `json:"messages"`
	}
	// What does not parse has no messages, and is not the array's own.
	if _ = json.Unmarshal(body, &reply); len(reply.Messages) == 0 {
		return nil
	}
	for _, row := range kindsOfCodes {
		if slices.ContainsFunc(row.codes, reply.Messages.has) {
			return array.Errorf(row.kind, "%w", reply.Messages)
		}
	}
	return reply.Messages
}

// partial is the error for a read that may have left something out.
func partial(set string, messages refusal) error {
	if len(messages) == 0 {
		return array.Errorf(array.ErrUnavailable, "the answer about the array's %s is incomplete: check the endpoint", set)
	}
	return array.Errorf(array.ErrUnavailable, "the answer about the array's %s is incomplete: %s", set, messages.Error())
}

// undecided strips an error of its kind, which would promise that nothing changed or speak of another object.
func undecided(err error) error {
	if err == nil {
		return nil
	}
	return array.Errorf(array.ErrUnavailable, "%s", err.Error())
}

// refused reports whether a call is known to have changed nothing.
func refused(err error) bool { return err != nil && !errors.Is(err, array.ErrUnavailable) }

// undone returns a refusal once the steps before it have been taken back.
func undone(refusal, undoErr error) error {
	if undoErr != nil {
		return undecided(fmt.Errorf("%w; then, undoing the earlier steps: %w", refusal, undoErr))
	}
	return refusal
}
