package hold

import (
	"errors"
	"testing"
	"time"
)

func TestScheduleAllows(t *testing.T) {
	for value, want := range map[string]map[string]bool{
		"stable-link":     {"00:00": true, "13:00": true},
		" Stable-Link\n":  {"13:00": true},
		"MANUAL":          {"00:00": false, "13:00": false},
		"22:00-05:00":     {"21:59": false, "22:00": true, "00:00": true, "04:59": true, "05:00": false},
		"2:30 – 4:00":     {"02:29": false, "02:30": true, "03:59": true, "04:00": false},
		"22:00-24:00":     {"23:59": true, "00:00": false},
		"22:00 - 00:00  ": {"23:59": true, "00:00": false},
		"00:00-24:00":     {"00:00": true, "23:59": true},
	} {
		schedule, err := ParseSchedule(value)
		if err != nil {
			t.Fatalf("%q: %v", value, err)
		}
		for clock, allows := range want {
			// The zone is far from UTC, so that only the node's own time can give these answers.
			now, err := time.ParseInLocation("15:04", clock, time.FixedZone("", 9*60*60))
			if err != nil || schedule.allows(now) != allows {
				t.Errorf("%q at %s: want %t (%v)", value, clock, allows, err)
			}
		}
	}
}

func TestInvalidSchedules(t *testing.T) {
	for _, value := range []string{"", "true", "stable", "22:00", "22-5", "22:00-25:00", "22:60-05:00", "1:00-2:00-3:00", "10pm-5am"} {
		if _, err := ParseSchedule(value); !errors.Is(err, errSchedule) {
			t.Errorf("%q: got %v", value, err)
		}
	}
	if _, err := ParseSchedule("05:00-5:00"); !errors.Is(err, errEmptyWindow) {
		t.Errorf("a window of no length: got %v", err)
	}
}
