package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/override"
)

func newOverride() *cobra.Command {
	var o queryOptions
	var undo bool
	cmd := o.addFlags(&cobra.Command{
		Use:   "override configmap NAMESPACE/NAME KEY=VALUE...",
		Short: "Change what this node's kubelet is shown of a ConfigMap, until upstream changes it",
		RunE: func(cmd *cobra.Command, args []string) error {
			asked, err := parseOverride(args, undo)
			if err != nil {
				return err
			}
			return actAndPrint(cmd, &o, admin.OverridePath, asked, func(t table, r override.Result) {
				printOverride(t, args[1], r)
			})
		},
	})
	cmd.Args = cobra.ArbitraryArgs
	cmd.Flags().BoolVar(&undo, "undo", false, "end the ConfigMap's override")
	return cmd
}

func parseOverride(args []string, undo bool) (asked admin.OverrideRequest, err error) {
	switch {
	case len(args) < 2 || !slices.Contains([]string{"configmap", "configmaps", "cm"}, strings.ToLower(args[0])):
		return asked, errors.New("only a ConfigMap can be overridden: holdfast override configmap NAMESPACE/NAME KEY=VALUE")
	case undo && len(args) > 2:
		return asked, errors.New("--undo ends the whole override, and takes no KEY=VALUE")
	case !undo && len(args) == 2:
		return asked, errors.New("give at least one KEY=VALUE, or --undo")
	}
	asked.Data = map[string]string{}
	for _, argument := range args[2:] {
		key, value, isPair := strings.Cut(argument, "=")
		if !isPair || !utf8.ValidString(argument) {
			return asked, fmt.Errorf("%.80q is not text of the form KEY=VALUE", argument)
		}
		if _, twice := asked.Data[key]; twice {
			return asked, fmt.Errorf("the key %q is given twice", key)
		}
		asked.Data[key] = value
	}
	asked.ObjectName, err = parseObjectName(args[1])
	return asked, err
}

func printOverride(t table, name string, r override.Result) {
	for _, key := range r.Changed {
		t.row(name + ": " + key + " is overridden")
	}
	for _, key := range r.Added {
		t.row(name + ": " + key + " is added, since the ConfigMap has no such key")
	}
	for _, key := range r.Undone {
		t.row(name + ": " + key + " is no longer overridden")
	}
	if r.Immutable {
		t.row("kubelet does not watch an immutable ConfigMap, so restart kubelet first: systemctl restart kubelet")
	}
	t.row("A program that reads it only at its start needs holdfast restart NAMESPACE/POD")
}
