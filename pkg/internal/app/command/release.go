package command

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

func newRelease() *cobra.Command {
	var o queryOptions
	cmd := o.addFlags(&cobra.Command{
		Use:   "release NAMESPACE/POD",
		Short: "Let kubelet learn now of the updates that are held for a pod",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.filter, err = parseObjectName(args[0]); err != nil {
				return err
			}
			released, err := askAndPrint(cmd, &o, http.MethodPost, admin.ReleasePath, func(t table, r admin.Released) {
				if r.Error == "" {
					t.row(args[0] + ": released " + strings.Join(r.Updates, " and "))
				}
			})
			if err == nil && released.Error != "" {
				return errors.New(released.Error)
			}
			return err
		},
	})
	cmd.Args = cobra.ExactArgs(1)
	return cmd
}

// parseObjectName reads an argument of the form NAMESPACE/NAME.
func parseObjectName(argument string) (admin.Filter, error) {
	namespace, name, _ := strings.Cut(argument, "/")
	if !request.IsName(namespace) || !request.IsName(name) {
		return admin.Filter{}, fmt.Errorf("%q is not of the form NAMESPACE/NAME, as in shop/till-0", argument)
	}
	return admin.Filter{Namespace: namespace, Name: name}, nil
}
