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
	c.SitePeers, c.SiteLabel = splitList(c.SitePeers), strings.TrimSpace(c.SiteLabel)
	return c, c.validate()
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
	keys, err := onlyDocument(text)
	if err != nil {
		return err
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

// onlyDocument returns the keys of the file's one YAML document. It refuses a second, which would otherwise be ignored.
func onlyDocument(text []byte) (map[string]json.RawMessage, error) {
	var keys map[string]json.RawMessage
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return keys, nil
		}
		var next map[string]json.RawMessage
		if err == nil {
			err = yaml.UnmarshalStrict(document, &next)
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
