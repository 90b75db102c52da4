// Package version says which build this is. It may import no other package of Holdfast.
package version

import "runtime/debug"

// release is set by the linker.
var release string

// String returns the release, the module's version, or "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// UserAgent marks Holdfast's own requests.
func UserAgent() string { return "holdfast/" + String() }
