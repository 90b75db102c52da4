package check

import "github.com/holdfast-edge/holdfast/pkg/internal/util/status"

// checkSettings gives only warnings: where a mistake keeps something from coming back, that is a finding of its own.
func (r *run) checkSettings() {
	for _, mistake := range r.mistakes() {
		r.add(Warning, Config, mistake.Source, mistake.Key+": "+mistake.Problem, mistake.Cure)
	}
}

func (c Checker) mistakes() []status.Mistake {
	if c.Mistakes == nil {
		return nil
	}
	return c.Mistakes()
}
