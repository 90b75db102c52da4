FUZZTIME ?= 30s
FUZZFLAGS ?=

.PHONY: fuzz

# go test fuzzes one target at a time. Left alone, it would spend the whole run shrinking one large input.
fuzz:
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' pkg); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9]*\)(.*/\1/p' "$$file"); do \
			echo "$$file: $$target"; \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x $(FUZZFLAGS) "./$$(dirname "$$file")"; \
		done; \
	done
