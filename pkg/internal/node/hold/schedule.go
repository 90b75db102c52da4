package hold

import (
	"errors"
	"strings"
	"time"
)

// Annotation is the pod annotation that says when kubelet may learn of the pod's updates.
const Annotation = "holdfast.io/hold-updates"

// stableAfter is how long the link must have been up before it counts as stable.
const stableAfter = 2 * time.Minute

// Schedule is a value of Annotation. The zero Schedule is stable-link.
type Schedule struct {
	manual bool
	// from and until are a daily window, as times since midnight. They are equal if there is no window.
	from, until time.Duration
}

var (
	errSchedule    = errors.New("it is not stable-link, manual, or a daily window such as 22:00-05:00")
	errEmptyWindow = errors.New("its window ends when it begins, which may mean all day or never")
)

// ParseSchedule ignores letter case and spaces, and takes the dash that word processors put between two times.
func ParseSchedule(value string) (Schedule, error) {
	value = strings.ToLower(strings.TrimSpace(value))
	if value == "stable-link" || value == "manual" {
		return Schedule{manual: value == "manual"}, nil
	}
	start, end, _ := strings.Cut(strings.ReplaceAll(value, "–", "-"), "-")
	from, startErr := parseTimeOfDay(start)
	until, endErr := parseTimeOfDay(end)
	switch {
	case startErr != nil || endErr != nil:
		return Schedule{}, errSchedule
	case from == until:
		return Schedule{}, errEmptyWindow
	}
	return Schedule{from: from, until: until}, nil
}

func parseTimeOfDay(text string) (time.Duration, error) {
	if text = strings.TrimSpace(text); text == "24:00" {
		return 24 * time.Hour, nil
	}
	t, err := time.Parse("15:04", text)
	return timeOfDay(t), err
}

// timeOfDay goes by the clock on the wall, so that a window keeps its place when daylight saving time begins.
func timeOfDay(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

// allows reports whether updates may pass at that time, given a stable link.
func (s Schedule) allows(now time.Time) bool {
	at := timeOfDay(now)
	if s.from < s.until {
		return s.from <= at && at < s.until
	}
	return !s.manual && (s.from <= at || at < s.until)
}

// describe completes a sentence that ends in "until".
func (s Schedule) describe(pod string) string {
	const stable = "the link has been up for two minutes"
	switch {
	case s.manual:
		return "holdfast release " + pod + " is run on the node, or the annotation is removed"
	case s.from == s.until:
		return stable
	}
	clock := func(d time.Duration) string { return time.Time{}.Add(d).Format("15:04") }
	return stable + ", between " + clock(s.from) + " and " + clock(s.until) + " " + time.Now().Format("MST")
}
