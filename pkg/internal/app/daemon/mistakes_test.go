package daemon

import (
	"fmt"
	"strings"
	"testing"
)

func TestMistakesInTheConfigFile(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "",
		"nodeName: Edge":                       "",
		"controllers: []":                      "",
		"rewrites: [-overrides, '*']":          "",
		"podAccessScope: system":               "",
		"nodeName: egde":                       `nodeName: it is "egde", but the node's credential is that of "edge"`,
		"nodeName: edge_1":                     `nodeName: no Node can be called "edge_1"`,
		"controllers: [-event-outbox]":         `controllers: ["-event-outbox"] turns off all the others too`,
		"rewrites: [overrides, -overrides]":    `rewrites: it has both "overrides" and "-overrides"`,
		"podAccess: true\nrewrites: [root-ca]": `rewrites: ["root-ca"] leaves out what pod access needs`,
		"kubeletRootDir: /nowhere/kublet":      `kubeletRootDir: "/nowhere/kublet" does not exist`,
	} {
		c, path, err := loadText(t, text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		got := mistakesInConfig(c, "edge")
		if want == "" && got != nil || want != "" && !strings.Contains(fmt.Sprint(got), "config "+path+": "+want) {
			t.Errorf("%q: got %v, want %s", text, got, want)
		}
	}
}
