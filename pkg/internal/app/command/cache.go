package command

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func newCache() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List or erase what is stored",
		// Without these, an unknown subcommand would print the help and succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newCacheList(), newCachePurge())
	return cmd
}

func (o *queryOptions) addFilterFlags(cmd *cobra.Command) *cobra.Command {
	flags := o.addFlags(cmd).Flags()
	flags.StringVar(&o.filter.User, "user", "", "only what is stored for this user")
	flags.StringVar(&o.filter.Client, "client", "", "only what this program last used, such as kubelet")
	flags.StringVar(&o.filter.Resource, "resource", "", "only this resource, such as secrets")
	flags.StringVarP(&o.filter.Namespace, "namespace", "n", "", "only queries within this namespace")
	flags.StringVar(&o.filter.Name, "name", "",
		"only the records of this name; lists that hold the object are not matched")
	return cmd
}

func newCacheList() *cobra.Command {
	var o queryOptions
	return o.addFilterFlags(&cobra.Command{
		Use:   "list",
		Short: "List the stored views and records",
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := askAndPrint(cmd, &o, http.MethodGet, admin.CachePath, func(t table, views []admin.View) {
				t.row("USER", "CLIENT", "RESOURCE", "FORM", "OBJECTS", "SIZE", "AGE", "STATE", "SELECTION")
				for _, v := range views {
					t.row(v.User, v.Client, v.Resource, v.Form, strconv.Itoa(v.Objects), size(v.Bytes),
						age(v.Confirmed), v.State, v.Selection())
				}
			})
			return err
		},
	})
}

func newCachePurge() *cobra.Command {
	var o queryOptions
	var all, force bool
	cmd := o.addFilterFlags(&cobra.Command{
		Use:   "purge",
		Short: "Erase stored views, records and pod tokens",
		Long: "Erase stored views, records and pod tokens (--resource serviceaccounts/token).\n\n" +
			"What is being watched is fetched again. Pod tokens come back only when kubelet\n" +
			"renews them or restarts, so run holdfast check afterwards.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if (o.filter == admin.Filter{}) != all {
				return errors.New("say what to erase: either --all, " +
					"or some of --user, --client, --resource, --namespace and --name")
			}
			if !force {
				s, err := admin.Ask[status.Status](cmd.Context(), o.stateDir, http.MethodGet, admin.StatusPath, admin.Filter{})
				if err != nil {
					return err
				}
				if !s.Online {
					return errors.New("the API server is unreachable, so what is erased cannot be fetched again; " +
						"pass --force to erase it anyway")
				}
			}
			_, err := askAndPrint(cmd, &o, http.MethodDelete, admin.CachePath, func(t table, purged admin.Purged) {
				t.row(fmt.Sprintf("Erased %s and %s.", counted(purged.Views, "view"), counted(purged.Tokens, "pod token")))
			})
			return err
		},
	})
	cmd.Flags().BoolVar(&all, "all", false, "erase everything")
	cmd.Flags().BoolVar(&force, "force", false, "erase even while offline")
	return cmd
}
