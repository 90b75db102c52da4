package kubeconfig

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	v1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// ignoredKey is a key that client-go passes over without a word. Its Source is not set.
type ignoredKey struct {
	status.Mistake
	// entry is the cluster, user or context that it lies in, such as users["node"], or "".
	entry string
}

// keyReader compares a file's keys with client-go's types. client-go's strict decoder would give no lines, and its
// errors may quote secrets.
type keyReader struct {
	ignored []ignoredKey
	// notBase64 is the place of the first value that should be base64 and is not.
	notBase64 string
}

// sections are the types that a stray key may have been meant for.
var sections = []struct {
	place string
	reflect.Type
}{
	{"under a user's user:", reflect.TypeFor[v1.AuthInfo]()},
	{"under a cluster's cluster:", reflect.TypeFor[v1.Cluster]()},
	{"under a context's context:", reflect.TypeFor[v1.Context]()},
	{"at the top level", reflect.TypeFor[v1.Config]()},
	{"under a user's exec:", reflect.TypeFor[v1.ExecConfig]()},
}

// readKeys finds nothing in text that is no YAML, for which client-go has the error.
func readKeys(text []byte) *keyReader {
	r := &keyReader{}
	documents := yaml.NewDecoder(bytes.NewReader(text))
	var first, second yaml.Node
	if documents.Decode(&first) == nil && len(first.Content) > 0 {
		r.read(first.Content[0], reflect.TypeFor[v1.Config](), "", "")
	}
	if documents.Decode(&second) == nil && len(second.Content) > 0 && len(second.Content[0].Content) > 0 {
		r.ignore("", fmt.Sprintf("line %d", second.Line), "a second YAML document is ignored", "merge it into the first")
	}
	return r
}

func (r *keyReader) ignore(entry, key, problem, cure string) {
	r.ignored = append(r.ignored, ignoredKey{status.Mistake{Key: key, Problem: problem, Cure: cure}, entry})
}

// read does not follow aliases, whose content is looked at where it is written.
func (r *keyReader) read(node *yaml.Node, t reflect.Type, path, entry string) {
	switch {
	case t == reflect.TypeFor[runtime.RawExtension]():
	case t == reflect.TypeFor[[]byte]():
		if _, err := base64.StdEncoding.DecodeString(node.Value); err != nil && node.Kind == yaml.ScalarNode {
			r.notBase64 = cmp.Or(r.notBase64, fmt.Sprintf("%s (line %d)", path, node.Line))
		}
	case t.Kind() == reflect.Pointer:
		r.read(node, t.Elem(), path, entry)
	case t.Kind() == reflect.Slice && node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			if name := nameOf(item); name != "" && entry == "" {
				r.read(item, t.Elem(), entryPath(path, name), entryPath(path, name))
			} else {
				r.read(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i), entry)
			}
		}
	case t.Kind() == reflect.Struct && node.Kind == yaml.MappingNode:
		r.readMapping(node, t, path, entry)
	}
}

func (r *keyReader) readMapping(node *yaml.Node, t reflect.Type, path, entry string) {
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		name, field := fieldLike(t, key.Value)
		at := func(shown string) string { return strings.TrimPrefix(path+"."+shown, ".") }
		switch {
		case key.Tag == "!!merge":
		case name == "" || name != key.Value:
			// A key that only holds an anchor is there for its aliases.
			if value.Anchor == "" {
				shown, problem, cure := describeUnknown(t, key.Value, value)
				r.ignore(entry, fmt.Sprintf("%s (line %d)", at(shown), key.Line), problem, cure)
			}
		default:
			if line := lines[name]; line != 0 {
				r.ignore(entry, fmt.Sprintf("%s (line %d)", at(name), line),
					fmt.Sprintf("it is ignored, since line %d has the same key", key.Line), "remove one")
			}
			lines[name] = key.Line
			r.read(value, field, at(name), entry)
		}
	}
}

// describeUnknown returns the key as it may be shown, what becomes of it, and what to do.
func describeUnknown(t reflect.Type, key string, value *yaml.Node) (shown, problem, cure string) {
	meant, _ := fieldLike(t, key)
	cure = "write it as " + meant
	for _, section := range sections {
		if meant == "" {
			meant, _ = fieldLike(section.Type, key)
			cure = "put " + meant + " " + section.place
		}
	}
	// Quoting shows an invisible character.
	shown = strings.Trim(fmt.Sprintf("%+q", key), `"`)
	if meant == "" {
		cure = "correct or remove it"
		// A slip in the syntax, as in {token:abc}, turns a secret into a key with no value.
		if value.Tag == "!!null" || len(key) > 40 || strings.ContainsAny(key, ":=") {
			shown = "?"
		}
	}
	if value.Kind == yaml.ScalarNode && mayShow(meant, value.Value) {
		return shown, fmt.Sprintf("there is no such key here, so %q is ignored", value.Value), cure
	}
	return shown, "there is no such key here, so its value is ignored", cure
}

// fieldLike returns the key of t that differs from key in no more than letter case and punctuation, or "".
func fieldLike(t reflect.Type, key string) (string, reflect.Type) {
	letters := func(s string) string {
		return strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return unicode.ToLower(r)
			}
			return -1
		}, s)
	}
	wanted := letters(key)
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && letters(name) == wanted {
			return name, field.Type
		}
	}
	return "", nil
}

func nameOf(item *yaml.Node) string {
	for i := 0; item.Kind == yaml.MappingNode && i < len(item.Content); i += 2 {
		if item.Content[i].Value == "name" {
			return item.Content[i+1].Value
		}
	}
	return ""
}

func entryPath(list, name string) string { return fmt.Sprintf("%s[%q]", list, name) }
