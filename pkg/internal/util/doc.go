// Package util holds no code. Its subpackages are the small helpers that several packages need. They import no other
// package of Holdfast, and a helper with only one user belongs with that user instead.
package util
