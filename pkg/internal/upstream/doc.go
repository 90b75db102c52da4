// Package upstream sends requests to the API servers, and is the only judge of whether the link to them is up.
//
// A request fails with an *OfflineError only while no server is available, since that error lets the cache answer in
// the API server's place. No request's failure makes a server unavailable by itself. It takes silence on all of the
// server's connections, or the failure of Holdfast's own /readyz probe, which no caller can influence.
//
// The package does not read what requests and responses carry, stores nothing, and may not import the cache.
package upstream
