package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/filesystem"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/luks"
	"github.com/lunar-csi/lunar/internal/host/overlay"
)

// prepare formats and unlocks the volume as needed, and returns what there is to mount.
func prepare(ctx context.Context, req request, st stack) (content filesystem.Content, err error) {
	if st.raw == "" {
		return content, errors.New("the device vanished after it was attached")
	}
	if req.access.Block && !req.settings.Encrypted {
		return content, checkCiphertext(req, st)
	}
	var unformatted bool
	err = step(req.id, "examine the volume", func() error {
		content, unformatted, err = examine(ctx, req, st)
		return err
	})
	if err == nil && unformatted {
		// A format that is cut short starts over, so one that outlasts every deadline must be left to finish.
		err = format(context.WithoutCancel(ctx), req, st.raw)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return content, err
	}

	if req.settings.Encrypted && !unformatted {
		if err := step(req.id, "unlock", func() error { return unlock(ctx, req, st.raw) }); err != nil {
			return content, err
		}
	}
	top := topOf(st.raw)
	if req.access.Block || top == st.raw && !unformatted {
		return content, nil
	}
	err = step(req.id, "examine the filesystem", func() error {
		return top.ReadDirect(func(device io.ReaderAt) (err error) {
			content, err = filesystem.Inspect(device)
			if err != nil {
				return err
			}
			return checkFilesystem(ctx, req, top, content)
		})
	})
	return content, err
}

// examine finds out whether the volume holds what it should, or provably nothing. Anything else is refused.
func examine(ctx context.Context, req request, st stack) (content filesystem.Content, unformatted bool, err error) {
	size := st.raw.Size()
	mayFormat := req.settings.FormatIfBlank && !st.mounted && len(st.targets) == 0
	err = st.raw.ReadDirect(func(device io.ReaderAt) (err error) {
		content, err = filesystem.Inspect(device)
		if err != nil || !mayFormat {
			return err
		}
		unformatted, err = filesystem.Unfinished(device, content, req.id, size)
		if err != nil || unformatted || content.Type != "" {
			return err
		}
		offset, err := filesystem.FirstData(device, size)
		unformatted = offset < 0
		return err
	})
	switch {
	case err != nil:
		return content, false, fmt.Errorf("%w: a volume that cannot be read is never formatted", err)
	case unformatted && req.readOnly():
		return content, false, refuse("it is blank, and is not formatted for a read-only mount: mount it read-write once")
	case unformatted:
		return content, true, nil
	case !req.settings.Encrypted:
		return content, false, checkFilesystem(ctx, req, st.raw, content)
	case content.Type != filesystem.LUKS:
		return content, false, unexpected(ctx, req, st.raw, "a LUKS header")
	}
	return content, false, nil
}

func checkFilesystem(ctx context.Context, req request, device blockdev.Device, content filesystem.Content) error {
	if content.Type == "" || content.Type == filesystem.LUKS || req.access.FSType != "" && req.access.FSType != content.Type {
		return unexpected(ctx, req, device, cmp.Or(req.access.FSType, "ext4 or xfs"))
	}
	return nil
}

// unexpected is the refusal of a volume with the wrong content. blkid only improves the message.
func unexpected(ctx context.Context, req request, device blockdev.Device, want string) error {
	output, _ := hostexec.Run(ctx, "blkid", "--probe", "--output", "value", "--match-tag", "TYPE", "--match-tag", "PTTYPE", device.Path())
	switch found := strings.Join(strings.Fields(string(output)), " and "); {
	case found != "":
		return refuse("it should hold %s and holds %s, so it is left unchanged: use a class whose fstype and encryption match it", want, found)
	case !req.settings.FormatIfBlank:
		return refuse("it should hold %s and has no signature; Lunar did not create it empty, so it is left unchanged: "+
			"%s, or restore it or, if it is a copy of a never-used volume, use a class with formatBlankCopies", want, repairAdvice)
	}
	return refuse("it should hold %s and has no signature, but it is not blank, so it is left unchanged: "+
		"%s, or restore it", want, repairAdvice)
}

// format writes the marker first and clears it last, so that any node can tell an interrupted format from
// a volume whose superblock was lost.
func format(ctx context.Context, req request, raw blockdev.Device) error {
	size := raw.Size()
	least := filesystem.MinSize
	if req.settings.Encrypted {
		least += luks.HeaderSize
	}
	if size < least {
		return refuse("it has %d MiB, too little to format: ask for at least %d MiB", size>>20, least>>20)
	}
	writer, err := raw.OpenWriter()
	if err != nil {
		return err
	}
	defer writer.Close()
	marker := filesystem.MarkerOffset(size)
	if err := step(req.id, "mark the format as begun", func() error { return writer.WriteBlock(filesystem.Marker(req.id, size), marker) }); err != nil {
		return err
	}
	if req.settings.Encrypted {
		if err := step(req.id, "encrypt", func() error { return encrypt(ctx, req, raw) }); err != nil {
			return err
		}
	}
	top := topOf(raw)
	if !req.access.Block {
		fsType := cmp.Or(req.access.FSType, csiargs.Ext4)
		err := step(req.id, "format", func() error {
			return filesystem.Make(ctx, fsType, top.Path(), filesystem.MarkerOffset(top.Size()), req.settings.MkfsOptions)
		})
		if err != nil {
			return err
		}
	}
	return step(req.id, "mark the format as finished", func() error {
		if err := top.Flush(); err != nil {
			return err
		}
		return writer.WriteBlock(nil, marker)
	})
}

func encrypt(ctx context.Context, req request, raw blockdev.Device) error {
	if req.keys.Current == "" {
		return refuse("there is no passphrase to encrypt it with")
	}
	if err := luks.Close(ctx, req.id); err != nil {
		return err
	}
	if err := luks.Format(ctx, raw, req.keys.Current); err != nil {
		return err
	}
	return luks.Open(ctx, raw, req.id, csiargs.Passphrases{Current: req.keys.Current}, luks.ReadWrite)
}

func unlock(ctx context.Context, req request, raw blockdev.Device) error {
	device, access := raw, luks.ReadWrite
	if over := overlay.Over(raw); over != "" {
		device, access = over, luks.KeepHeader
	} else if req.readOnly() {
		access = luks.ReadOnly
	}
	// A recovery has no Secret, and makes do with a device that is still unlocked.
	if _, open := luks.Mapping(device); !open || req.keys.Current != "" {
		if err := luks.Open(ctx, device, req.id, req.keys, access); err != nil {
			return err
		}
	}
	return luks.Resize(ctx, device)
}
