package admin

import "github.com/holdfast-edge/holdfast/pkg/internal/app/config"

// The routes of the socket that only `holdfast bundle` asks.
const (
	ConfigPath = "/v1/config"
	LogPath    = "/v1/log"
)

// Support is what a support bundle needs of the daemon, beyond its status and its check.
type Support struct {
	// Config returns the settings in force, flags included.
	Config func() *config.Config
	// Log returns the most recent lines of this run's log.
	Log func() string
}
