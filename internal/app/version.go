package app

import "runtime/debug"

// release is set by the linker in release builds.
var release string

// Version returns the version of this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	if release == "" {
		return "dev"
	}
	return release
}
