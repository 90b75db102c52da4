package command

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

func newKubeconfig() *cobra.Command {
	var from, contextName, stateDir, listen string
	cmd := &cobra.Command{
		Use:   "kubeconfig --from FILE",
		Short: "Print a client's kubeconfig, pointed at Holdfast and trusting its CA",
		Long: "Print a client's kubeconfig, pointed at Holdfast and trusting its CA.\n\n" +
			"The user is kept as it is. A client certificate counts only if holdfast serve holds\n" +
			"it too, through --kubeconfig or --client-kubeconfig.\n\n" +
			"An exec plugin cannot be run offline. If holdfast serve holds the kubeconfig, the plugin\n" +
			"is replaced by a certificate in the state folder, which only that folder's owner can read.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if from == "" {
				return errors.New("--from is required; give the client's present kubeconfig")
			}
			if _, _, err := net.SplitHostPort(listen); err != nil {
				return fmt.Errorf("--listen: %q is no address; write it as IP:PORT", listen)
			}
			file, err := kubeconfig.Load(from, contextName)
			if err != nil {
				return err
			}
			ca, err := os.ReadFile(pki.CertificatePath(stateDir))
			if err != nil {
				return fmt.Errorf("--state-dir: %w; start holdfast serve first, and run this as the same user", err)
			}
			if file, err = replacePlugin(file, stateDir, cmd.ErrOrStderr()); err != nil {
				return err
			}
			// The CA goes inline, because only root can enter the state folder.
			text, err := file.Through("https://"+listen, "", ca)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "the client's present kubeconfig (required)")
	cmd.Flags().StringVar(&contextName, "context", "", "the context to use, in place of the current one")
	addStateDirFlag(cmd, &stateDir)
	cmd.Flags().StringVar(&listen, "listen", config.DefaultListen, "the address that holdfast serve listens on")
	return cmd
}

// replacePlugin gives a kubeconfig with an exec plugin the local certificate that holdfast serve has made for it.
func replacePlugin(file *kubeconfig.File, stateDir string, notes io.Writer) (*kubeconfig.File, error) {
	if !execplugin.IsUsedBy(file) {
		return file, nil
	}
	if _, err := os.Stat(pki.LocalPath(stateDir, file)); errors.Is(err, fs.ErrNotExist) {
		_, _ = fmt.Fprintf(notes, "holdfast: the client will run its exec plugin itself, and so may not start offline; "+
			"to have Holdfast run it, give holdfast serve %q as --kubeconfig or --client-kubeconfig, and run this again\n",
			file.Path)
		return file, nil
	} else if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	return pki.WithLocalCertificate(stateDir, file)
}
