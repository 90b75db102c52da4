// Package util holds no code. Its subpackages are the small helpers that several areas need. They import no other
// package of Holdfast, and a helper that only one package uses belongs in that package instead.
package util
