package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/textfile"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/yamlfile"
)

// parse reads the file as kubectl and kubelet do, and notes the keys that they would pass over.
func (f *File) parse() (*api.Config, error) {
	data, err := textfile.Read(f.Path)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w; give the path of a readable kubeconfig", err)
	}
	keys := readKeys(data)
	f.ignored = keys.ignored
	config, err := clientcmd.Load(data)
	if err == nil {
		return config, nil
	}
	problem := parseProblem(err)
	switch {
	case problem == illegalBase64 && keys.notBase64 != "":
		problem = keys.notBase64 + ": " + problem
	case !strings.HasPrefix(problem, "yaml: line "):
		line := yamlfile.FirstLine(data, func(head []byte) bool {
			_, err := clientcmd.Load(head)
			return err != nil && parseProblem(err) == problem
		})
		problem = fmt.Sprintf("line %d: %s", line, problem)
	}
	err = errors.New("it cannot be parsed (" + problem + "); it must be a kubeconfig in YAML or JSON")
	return nil, f.errorf("%w", yamlfile.WithStrayText(err, data))
}

const illegalBase64 = "illegal base64 data"

// parseProblem returns the part of a parser's error that is known to quote no value. The rest may quote tokens and
// keys, as client-go's does for a duplicate name.
func parseProblem(err error) string {
	harmless := regexp.MustCompile(`yaml: line \d+: .*|duplicate name "[^"]*"|` + illegalBase64 + `|` +
		`found character that cannot start any token|control characters are not allowed|invalid \w+ UTF-8 octet|` +
		`cannot unmarshal \w+ into Go (value|struct field \S+)|no kind "[^"]*" is registered for version "[^"]*"`)
	return cmp.Or(harmless.FindString(err.Error()), "a value is malformed")
}
