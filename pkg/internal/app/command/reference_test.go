package command

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/daemon"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/doctest"
)

const referencePage = "docs/configuration.md"

func defaultOf(flag *pflag.Flag) string {
	return doctest.Code(strings.ReplaceAll(strings.Trim(flag.DefValue, "[]"), "0m0s", ""))
}

func settings(t *testing.T, c *config.Config) map[string]json.RawMessage {
	t.Helper()
	var keys map[string]json.RawMessage
	text, err := json.Marshal(c)
	if err == nil {
		err = json.Unmarshal(text, &keys)
	}
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

// keyOf finds a flag's key by setting the flag, and seeing which key changes.
func keyOf(t *testing.T, name string) string {
	t.Helper()
	c, flags := config.Default(), pflag.NewFlagSet("", pflag.ContinueOnError)
	c.AddFlags(flags)
	if !slices.ContainsFunc([]string{"true", "7s", "7"}, func(value string) bool { return flags.Set(name, value) == nil }) {
		return ""
	}
	defaults := settings(t, config.Default())
	for key, value := range settings(t, c) {
		if string(value) != string(defaults[key]) {
			return key
		}
	}
	t.Fatalf("--%s sets no key", name)
	return ""
}

func TestSettingsReference(t *testing.T) {
	var rows []string
	newServe().Flags().VisitAll(func(flag *pflag.Flag) {
		rows = append(rows, doctest.Row(doctest.Code("--"+flag.Name), doctest.Code(keyOf(t, flag.Name)), defaultOf(flag), strings.ReplaceAll(flag.Usage, "*", "`*`")))
	})
	doctest.Table(t, referencePage, []string{"Flag", "Key", "Default", "Meaning"}, rows)
}

func TestCommandsReference(t *testing.T) {
	var rows []string
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		var flags []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { flags = append(flags, doctest.Code("--"+flag.Name)) })
		if cmd.Name() == "serve" {
			flags = []string{"see above"}
		}
		if !cmd.HasSubCommands() && !cmd.Hidden {
			rows = append(rows, doctest.Row(doctest.Code(cmd.CommandPath()), cmd.Short, strings.Join(flags, " ")))
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(New())
	doctest.Table(t, referencePage, []string{"Command", "What it does", "Flags"}, rows)
}

func TestExampleHasEveryKeyAtItsDefault(t *testing.T) {
	const example = "config/example.yaml"
	loaded, err := daemon.LoadConfig(doctest.Path(example), pflag.NewFlagSet("", pflag.ContinueOnError))
	if err != nil {
		t.Fatal(err)
	}
	var written map[string]json.RawMessage
	if err := yaml.Unmarshal([]byte(doctest.Read(t, example)), &written); err != nil {
		t.Fatal(err)
	}
	all := config.Default()
	all.Clients, all.NeverStore = append(all.Clients, config.ClientPolicy{}), []string{""}
	if got, want := slices.Sorted(maps.Keys(written)), slices.Sorted(maps.Keys(settings(t, all))); !slices.Equal(got, want) {
		t.Errorf("the example has the keys\n%q, want\n%q", got, want)
	}
	loaded.APIVersion, loaded.Kind, loaded.Kubeconfig = "", "", ""
	defaults := settings(t, config.Default())
	for key, value := range settings(t, loaded) {
		if got := strings.Replace(string(value), "[]", "null", 1); got != string(defaults[key]) {
			t.Errorf("%s is %s in the example, and its default is %s", key, got, defaults[key])
		}
	}
}
