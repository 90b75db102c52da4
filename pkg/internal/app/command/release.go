package command

import (
	"fmt"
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
		RunE: func(cmd *cobra.Command, args []string) error {
			pod, err := parseObjectName(args[0])
			if err != nil {
				return err
			}
			return actAndPrint(cmd, &o, admin.ReleasePath, pod, func(t table, r admin.Released) {
				t.row(args[0] + ": released " + strings.Join(r.Updates, " and "))
			})
		},
	})
	cmd.Args = cobra.ExactArgs(1)
	return cmd
}

// parseObjectName reads an argument of the form NAMESPACE/NAME.
func parseObjectName(argument string) (admin.ObjectName, error) {
	namespace, name, _ := strings.Cut(argument, "/")
	if !request.IsName(namespace) || !request.IsName(name) {
		return admin.ObjectName{}, fmt.Errorf("%q is not of the form NAMESPACE/NAME, as in shop/till-0", argument)
	}
	return admin.ObjectName{Namespace: namespace, Name: name}, nil
}
