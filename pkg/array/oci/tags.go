package oci

import (
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/lunar-csi/lunar/pkg/array"
)

// A resource has room for only ten free-form tags, so the short labels share one.
const (
	tagCluster     = "lunar-cluster"
	tagRequest     = "lunar-request"
	tagClaim       = "lunar-claim"
	tagRecord      = "lunar-record"
	tagDescription = "lunar-description"
	// tagDomain is on backups, which belong to the region: it tells which of a cluster's arrays lists them.
	tagDomain = "lunar-domain"

	formatVersion = "v1"
	maxTags       = 10
	maxTagValue   = 256

	kindVolume = "volume"
	kindBackup = "volumebackup"
)

var (
	labelTags  = []string{tagCluster, tagRequest, tagClaim, tagRecord}
	anyVersion = regexp.MustCompile(`^v[0-9]+$`)
)

func encodeLabels(kind string, labels array.Labels) map[string]string {
	tags := map[string]string{
		tagCluster: labels.Cluster, tagRequest: labels.RequestName, tagClaim: labels.ClaimName,
		tagRecord: strings.Join([]string{formatVersion, kind, labels.ClaimNamespace, labels.RequestDigest, labels.Usage}, ";"),
	}
	maps.DeleteFunc(tags, func(_, value string) bool { return value == "" })
	return tags
}

// decodeLabels ignores tags that were written for another kind of resource. The service copies a volume's
// tags to its backups and on to what is restored from them, also where Lunar asked for neither.
func decodeLabels(kind string, tags map[string]string) array.Labels {
	record := strings.SplitN(tags[tagRecord], ";", 5)
	if len(record) < 5 || record[0] != formatVersion || record[1] != kind {
		return array.Labels{}
	}
	return array.Labels{
		Cluster: tags[tagCluster], RequestName: tags[tagRequest], ClaimName: tags[tagClaim],
		ClaimNamespace: record[2], RequestDigest: record[3], Usage: record[4],
	}
}

// checkFormat keeps what a newer Lunar owns from passing for nobody's, which an import would take over.
func checkFormat(id *string, tags map[string]string) error {
	if version, _, _ := strings.Cut(tags[tagRecord], ";"); version != formatVersion && anyVersion.MatchString(version) {
		return array.Errorf(array.ErrUnsupported, "%s has Lunar's tags in format %s, and this version reads %s: upgrade Lunar", deref(id), version, formatVersion)
	}
	return nil
}

// withLabelTags returns the user's own tags, with Lunar's labels taken from another set.
func withLabelTags(tags, labels map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, tags)
	for _, key := range labelTags {
		if value, ok := labels[key]; ok {
			merged[key] = value
		} else {
			delete(merged, key)
		}
	}
	return merged
}

func checkTags(tags map[string]string) error {
	if len(tags) > maxTags {
		return array.Errorf(array.ErrInvalid, "with Lunar's, the volume would have %d free-form tags, and OCI allows %d: "+
			"remove some, or make them defined tags", len(tags), maxTags)
	}
	for key, value := range tags {
		if utf8.RuneCountInString(value) > maxTagValue {
			return array.Errorf(array.ErrInvalid, "the %s, %.40q..., is over the %d characters that a tag holds: shorten it",
				strings.TrimPrefix(key, "lunar-"), value, maxTagValue)
		}
	}
	return nil
}

// attachmentName records a grant in the display name of its attachment, which takes no tags.
func attachmentName(grant array.Grant) string {
	sharing := "exclusive"
	if grant.Shared {
		sharing = "shared"
	}
	return strings.Join([]string{"lunar", formatVersion, sharing, grant.Host.Name, grant.Host.IQN}, ";")
}

// withRecord adds what attachmentName recorded to what the service knows of a grant.
func withRecord(grant array.Grant, name string) array.Grant {
	if fields := strings.Split(name, ";"); len(fields) == 5 && fields[0] == "lunar" && fields[1] == formatVersion {
		grant.Shared, grant.Host.Name, grant.Host.IQN = fields[2] == "shared", fields[3], fields[4]
	}
	return grant
}
