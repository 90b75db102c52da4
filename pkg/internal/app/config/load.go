package config

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/textfile"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/yamlfile"
)

// Load reads the file, if path names one, overrides its values with the flags that were given, and checks the syntax.
func Load(path string, given *pflag.FlagSet) (*Config, error) {
	c := Default()
	if path != "" {
		if err := c.read(path); err != nil {
			return nil, fmt.Errorf("config %s: %s", path, strings.Join(strings.Fields(err.Error()), " "))
		}
	}
	c.file, c.flagged = path, map[string]bool{}
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.AddFlags(own)
	var err error
	given.Visit(func(flag *pflag.Flag) {
		target := own.Lookup(flag.Name)
		if target == nil {
			return
		}
		c.flagged[flag.Name] = true
		from, _ := flag.Value.(pflag.SliceValue)
		if to, isSlice := target.Value.(pflag.SliceValue); isSlice {
			err = errors.Join(err, to.Replace(from.GetSlice()))
		} else {
			err = errors.Join(err, target.Value.Set(flag.Value.String()))
		}
	})
	if err != nil {
		return nil, err
	}
	// A scope implies pod access, unless that is explicitly turned off. The file cannot turn off what a flag implies.
	turnedOff := c.flagged["pod-access"] || c.keys["podAccess"] && !c.flagged["pod-access-scope"]
	c.PodAccess = c.PodAccess || c.PodAccessScope != "" && !turnedOff
	c.normalize()
	return c, c.validate()
}

// normalize gives one spelling to the values that can mean only one thing.
func (c *Config) normalize() {
	for _, list := range []*[]string{&c.SitePeers, &c.ServerAddrs, &c.NeverStore, &c.CheckIgnore} {
		*list = splitList(*list)
	}
	// kubelet, too, puts its name in lower case.
	c.NodeName, c.SiteLabel = strings.ToLower(strings.TrimSpace(c.NodeName)), strings.TrimSpace(c.SiteLabel)
	for i, client := range c.Clients {
		if product, _, _ := strings.Cut(client.Name, "/"); product != "" {
			c.Clients[i].Name = strings.TrimSpace(product)
		}
	}
}

// splitList splits each entry at commas and spaces, since a file's entry may hold a list as a flag's does.
func splitList(entries []string) (words []string) {
	for _, entry := range entries {
		words = append(words, strings.Fields(strings.ReplaceAll(entry, ",", " "))...)
	}
	return words
}

// read sets the values that the file gives. Relative paths in it start from its own folder.
func (c *Config) read(path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return fmt.Errorf("%w; give the path of a readable file", err)
	}
	if err := c.decode(text); err != nil {
		return yamlfile.WithStrayText(err, text)
	}
	paths := []*string{&c.Kubeconfig, &c.StateDir, &c.EncryptionKeyFile, &c.KubeletRootDir, &c.SiteCAFile}
	for i := range c.ClientKubeconfigs {
		paths = append(paths, &c.ClientKubeconfigs[i])
	}
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return nil
}

func (c *Config) decode(text []byte) error {
	keys, err := onlyDocument(text)
	if err != nil {
		return locate(err, text)
	}
	c.keys = map[string]bool{}
	// The keys are decoded one at a time, so that every error can name its key.
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if string(keys[key]) == "null" {
			keys[key] = nil
		}
		c.keys[key] = keys[key] != nil
		one, _ := json.Marshal(map[string]json.RawMessage{key: keys[key]})
		target := c
		if keys[key] == nil {
			// An empty value leaves the default, but its key must still be known.
			target = Default()
		}
		unknown, err := kjson.UnmarshalStrict(one, target)
		if len(unknown) > 0 {
			return fmt.Errorf("%w; correct or remove it (docs/configuration.md lists the keys)", unknown[0])
		} else if err != nil && keys[key] != nil {
			return fmt.Errorf("%s: %w; docs/configuration.md gives its type", key, err)
		}
	}
	if c.APIVersion != APIVersion {
		return fmt.Errorf("apiVersion: %q is not supported; set it to %s", c.APIVersion, APIVersion)
	}
	if c.Kind != "" && c.Kind != Kind {
		return fmt.Errorf("kind: %q is not supported; set it to %s", c.Kind, Kind)
	}
	return nil
}

// locate adds the line to an error of onlyDocument that has none.
func locate(err error, text []byte) error {
	if strings.Contains(err.Error(), "line ") {
		return err
	}
	line := yamlfile.FirstLine(text, func(head []byte) bool {
		_, headErr := onlyDocument(head)
		return headErr != nil && headErr.Error() == err.Error()
	})
	return fmt.Errorf("line %d: %w", line, err)
}

// onlyDocument returns the keys of the file's one YAML document. It refuses a second, which would otherwise be ignored.
func onlyDocument(text []byte) (map[string]json.RawMessage, error) {
	var keys map[string]json.RawMessage
	// The parser counts lines from the start of what it is given, so each document is put at its place in the file.
	var linesBefore []byte
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return keys, nil
		}
		var next map[string]json.RawMessage
		if err == nil {
			err = yaml.UnmarshalStrict(slices.Concat(linesBefore, document), &next)
			linesBefore = append(linesBefore, bytes.Repeat([]byte("\n"), bytes.Count(document, []byte("\n"))+1)...)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%w; it must be one YAML mapping", err)
		case next != nil && keys != nil:
			return nil, errors.New("it holds more than one YAML document; merge them")
		case next != nil:
			keys = next
		}
	}
}
