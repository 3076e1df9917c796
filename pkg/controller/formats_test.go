package controller

import (
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/pkg/array"
)

var (
	asRaw           = usedAs(block(oneWriter))
	withLUKS        = parameters(values{"encryption": "luks2"})
	asCiphertext    = parameters(values{"encryption": "ciphertext"})
	formatsIfUnused = parameters(values{"formatBlankCopies": "true"})
)

func asFilesystem(fsType string, flags ...string) option {
	capability := mount(oneWriter)
	capability.GetMount().FsType, capability.GetMount().MountFlags = fsType, flags
	return usedAs(capability)
}

func withMkfs(options string) option { return parameters(values{"mkfsOptions": options}) }

// createAsFirstRelease makes a volume with the labels that version 0.1 gave it.
func (r *rig) createAsFirstRelease(name string, size int64, digest, usage string) string {
	r.t.Helper()
	a := r.fleet().Arrays()[0]
	volume, err := a.Backend.Create(r.t.Context(), array.CreateRequest{
		Name: nameOnArray(a, cluster, name), SizeBytes: size,
		Labels: array.Labels{Cluster: cluster, RequestName: name, RequestDigest: digest, Usage: usage},
	})
	require.NoError(r.t, err)
	return idOf(a, volume.Handle)
}

func TestSmallClaimsGrowUntilTheyCanBeFormatted(t *testing.T) {
	r, _ := oneArray(t)
	for name, test := range map[string]struct {
		options []option
		wantMiB int64
	}{
		"xfs":                {[]option{asFilesystem("xfs"), sized(100*mib, 0)}, 301},
		"xfs of 300 MiB":     {[]option{asFilesystem("xfs"), sized(300*mib, 0)}, 301},
		"xfs, large enough":  {[]option{asFilesystem("xfs"), sized(302*mib, 0)}, 302},
		"xfs at its limit":   {[]option{asFilesystem("xfs"), sized(mib, 301*mib)}, 301},
		"encrypted xfs":      {[]option{asFilesystem("xfs"), withLUKS}, 317},
		"xfs with a big log": {[]option{asFilesystem("xfs"), withMkfs("-l size=128m")}, 529},
		"ext4":               {[]option{asFilesystem("")}, 9},
		"encrypted ext4":     {[]option{asFilesystem("ext4"), withLUKS}, 25},
		"encrypted raw":      {[]option{asRaw, withLUKS}, 20},
		"raw":                {[]option{asRaw}, 2},
	} {
		for range 2 {
			assert.Equal(t, test.wantMiB*mib, r.createVolume(name, test.options...).GetCapacityBytes(), name)
		}
	}
}

func TestClaimsThatCouldNeverMountAreRefused(t *testing.T) {
	r, _ := oneArray(t)
	xfs, ext4 := asFilesystem("xfs"), asFilesystem("ext4")
	for name, test := range map[string]struct {
		options []option
		code    codes.Code
		words   string
	}{
		"a low limit":            {[]option{xfs, sized(mib, 300*mib)}, codes.OutOfRange, "301 MiB"},
		"a low limit alone":      {[]option{asRaw, withLUKS, sized(0, 19*mib)}, codes.OutOfRange, "20 MiB"},
		"no checksums":           {[]option{xfs, withMkfs("-m crc=0")}, codes.InvalidArgument, "crc=0"},
		"half a stripe":          {[]option{xfs, withMkfs("-d su=64k")}, codes.InvalidArgument, "sw="},
		"groups for a large one": {[]option{xfs, withMkfs("-d agcount=100"), sized(gib, 0)}, codes.OutOfRange, "mkfsOptions"},
		"groups for a small one": {[]option{xfs, withMkfs("-d agcount=2"), sized(3<<40, 0)}, codes.OutOfRange, "mkfsOptions"},
		"an unknown feature":     {[]option{ext4, withMkfs("-O has_jornal")}, codes.InvalidArgument, "has_jornal"},
		"a diverting option":     {[]option{asFilesystem("xfs", "noatime,logdev=/dev/marker")}, codes.InvalidArgument, `"logdev"`},
		"only readers":           {[]option{usedAs(mount(manyReaders))}, codes.InvalidArgument, "never formatted"},
		"mounted read-only":      {[]option{asFilesystem("", "noatime,ro")}, codes.InvalidArgument, "never formatted"},
		"ciphertext, mounted":    {[]option{ext4, asCiphertext}, codes.InvalidArgument, "volumeMode Block"},
		"two filesystems":        {[]option{ext4, parameters(values{"fsType": "xfs"})}, codes.InvalidArgument, "names one filesystem"},
		"another filesystem":     {[]option{asFilesystem(""), parameters(values{"fstype": "btrfs"})}, codes.InvalidArgument, "use ext4 or xfs"},
	} {
		t.Run(name, func(t *testing.T) {
			err := r.tryCreate(name, test.options...)
			expect(t, err, test.code, test.words)
			assert.NotContains(t, err.Error(), "marker")
		})
	}
	assert.Empty(t, r.listedVolumes())
	r.create("written once", usedAs(mount(manyReaders), mount(oneWriter)))
	r.create("raw readers", usedAs(block(manyReaders)))
}

func TestParametersAsPeopleWriteThem(t *testing.T) {
	r, _ := oneArray(t)
	for _, key := range []string{"fsType", "fstype", "FSTYPE"} {
		// The provisioner copies the parameter into the capability. Other callers may not.
		for _, inCapability := range []string{"XFS", ""} {
			volume := r.createVolume(key+inCapability, asFilesystem(inCapability), parameters(values{key: " XFS"}))
			assert.EqualValues(t, 301*mib, volume.GetCapacityBytes())
			assert.Equal(t, "xfs", volume.GetVolumeContext()["filesystem"])
		}
		_, err := r.GetCapacity(t.Context(), &csi.GetCapacityRequest{Parameters: values{key: "xfs"}})
		require.NoError(t, err)
	}
	for i, test := range []struct{ fsType, written, want string }{
		{"ext4", "-F -m0 -Enodiscard -b4k", "-m 0 -E nodiscard -b 4k"},
		{"xfs", "-K", ""},
		{"xfs", "-fK -mreflink=0 -q -Ldata", "-m reflink=0 -L data"},
	} {
		volume := r.createVolume(fmt.Sprint("mkfs", i), asFilesystem(test.fsType), withMkfs(test.written))
		assert.Equal(t, test.want, volume.GetVolumeContext()["mkfsOptions"])
	}
}

func TestCreateBegunByTheFirstReleaseIsFinished(t *testing.T) {
	r, _ := oneArray(t)
	id := r.createAsFirstRelease("pvc", 100*mib, "v1-823dccb4b7c0d78e6bde188cb3cfda87", "v1;access=RWOP;fs=xfs;format")
	volume := r.createVolume("pvc", asFilesystem("xfs"), withMkfs(" -m  reflink=0"), sized(100*mib, 0))
	assert.Equal(t, id, volume.GetVolumeId())
	assert.EqualValues(t, 301*mib, volume.GetCapacityBytes())
}

func TestAVolumeThatIsToBeFilledIsNeverFormatted(t *testing.T) {
	r, _ := oneArray(t)
	filled := values{"forClaim": "shop/data", "formatBlankCopies": "true", "onlyClaim": "lunar/new",
		"csi.storage.k8s.io/pvc/namespace": "lunar", "csi.storage.k8s.io/pvc/name": "new"}
	encrypted := values{"forClaim": "shop/data", "encryption": "luks2"}
	for name, test := range map[string]struct {
		options []option
		usage   string
	}{
		"xfs":            {[]option{asFilesystem("xfs"), parameters(filled)}, "fs=xfs;holds=xfs"},
		"any filesystem": {[]option{asFilesystem(""), parameters(filled)}, ";holds=raw"},
		"only readers":   {[]option{usedAs(mount(manyReaders)), parameters(filled)}, "access=ROX"},
		"encrypted":      {[]option{asFilesystem("ext4"), parameters(encrypted)}, "luks2;holds=luks2+ext4"},
		"encrypted raw":  {[]option{asRaw, parameters(encrypted)}, "block;luks2;holds=luks2"},
	} {
		assert.NotContains(t, r.createVolume(name, test.options...).GetVolumeContext(), "formatIfBlank", name)
		a := r.fleet().Arrays()[0]
		volume, err := a.Backend.Find(t.Context(), nameOnArray(a, cluster, name))
		require.NoError(t, err)
		assert.Contains(t, volume.Labels.Usage, test.usage, name)
		assert.Equal(t, "shop/data", volume.Labels.ClaimNamespace+"/"+volume.Labels.ClaimName)
	}
}
