package command

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/bundle"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/install"
)

const standardOutput = "-"

func newBundle() *cobra.Command {
	var o bundle.Options
	cmd := &cobra.Command{
		Use:   "bundle [FILE]",
		Short: "Write one archive for support: status, outages, check, settings and recent logs",
		Long: "Write one .tar.gz for support: status, outages, check, settings and recent logs.\n" +
			"It holds names, but no key, token or object contents.\n\n" +
			"FILE must not exist. It is holdfast-bundle-TIME.tar.gz unless given, and - is standard output.\n" +
			"If Holdfast does not answer, the archive has the rest, and says what is missing.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := "holdfast-bundle-" + time.Now().UTC().Format("20060102T150405Z")
			path := name + ".tar.gz"
			if len(args) > 0 {
				path = args[0]
			}
			return writeBundle(cmd, o, name, path)
		},
	}
	addStateDirFlag(cmd, &o.StateDir)
	cmd.Flags().StringVar(&o.ConfigFile, "config", install.SettingsFile,
		"the configuration file to take the settings from if Holdfast does not answer")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", time.Minute, "how long to wait for Holdfast and for the journal")
	return cmd
}

func writeBundle(cmd *cobra.Command, o bundle.Options, name, path string) error {
	switch {
	case o.Timeout <= 0:
		return fmt.Errorf("--timeout: %s is not valid; give a positive duration", o.Timeout)
	case path == "":
		return errors.New("FILE is empty; give a path, or - for standard output")
	case path == standardOutput && isTerminal(cmd.OutOrStdout()):
		return errors.New("standard output is a terminal; redirect it, or name a file")
	}
	b, err := bundle.Gather(cmd.Context(), o)
	if err != nil {
		return err
	}
	archive, err := b.Archive(name)
	if err != nil {
		return err
	}
	if path == standardOutput {
		_, err = cmd.OutOrStdout().Write(archive)
	} else if err = writeNewFile(path, archive); err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s (%s).\n", Printable(path), size(int64(len(archive))))
	}
	if err != nil {
		return err
	}
	for _, missing := range b.Missing {
		cmd.PrintErrln(Printable(missing))
	}
	return nil
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// writeNewFile writes in place, since a rename would replace a file, and a USB stick's file system has no links.
func writeNewFile(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; name a new file", path)
	} else if err != nil {
		return fmt.Errorf("%w; name a file in a folder that can be written", err)
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("%w; name a file on another disk", errors.Join(err, os.Remove(path)))
	}
	return nil
}
