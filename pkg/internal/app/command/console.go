package command

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
)

func newConsole() *cobra.Command {
	var stateDir string
	var asked admin.ConsoleRequest
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a kubeconfig with which kubectl can look into this node, online or offline",
		Long: "Print a kubeconfig with which kubectl can look into this node, online or offline.\n\n" +
			"It reads what the node has stored, but no Secrets, and has logs, exec and port-forward\n" +
			"for the node's pods. Whoever has the file can do that on this node until it expires.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			console, err := admin.Act[admin.Console](cmd.Context(), stateDir, admin.ConsolePath, asked)
			if err != nil {
				return err
			}
			name := "console@" + console.Node
			text, err := clientcmd.Write(api.Config{
				Clusters:       map[string]*api.Cluster{name: {Server: console.Server, CertificateAuthorityData: console.CA}},
				AuthInfos:      map[string]*api.AuthInfo{name: {Token: console.Token}},
				Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
				CurrentContext: name,
			})
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	addStateDirFlag(cmd, &stateDir)
	cmd.Flags().DurationVar(&asked.TTL, "ttl", time.Hour, "how long the kubeconfig works, up to 12h")
	return cmd
}
