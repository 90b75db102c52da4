package status

// Mistake is a setting that is accepted, but does not do what it seems to. It holds no secret.
type Mistake struct {
	// Source is the file, the command or the object that has the key.
	Source, Key   string
	Problem, Cure string
}

func (m Mistake) String() string { return m.Source + ": " + m.Key + ": " + m.Problem + "; " + m.Cure }
