package site

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
)

func framed(body string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func parse(data []byte) (*endpoints.Report, error) {
	body, err := readBody(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return decode(body)
}

// version1 is a message with every field. Nodes of different releases share a site, so it must stay readable.
const version1 = `{"report":{"synced":true,"partial":true,"pods":{` +
	`"a":{"ips":["10.244.0.1","fd00::1"],"ready":true,"terminating":true},"b":{"finished":true}}}}`

func TestMessageFormat(t *testing.T) {
	want := endpoints.Report{Synced: true, Partial: true, Pods: map[types.UID]endpoints.PodStatus{
		"a": {IPs: []netip.Addr{netip.MustParseAddr("10.244.0.1"), netip.MustParseAddr("fd00::1")}, Ready: true, Terminating: true},
		"b": {Finished: true},
	}}
	if got := encode(want); !bytes.Equal(got, framed(version1)) {
		t.Errorf("got %q", got)
	}
	for _, body := range []string{version1, strings.ReplaceAll(version1, `true}`, `true,"later":[{}]}`)} {
		if got, err := parse(framed(body)); err != nil || !reflect.DeepEqual(got, &want) {
			t.Errorf("%s: got %+v, %v", body, got, err)
		}
	}
	for _, body := range []string{"", "null", `{"later":{}}`} {
		if got, err := parse(framed(body)); got != nil || err != nil {
			t.Errorf("%q is no heartbeat: got %+v, %v", body, got, err)
		}
	}
}

func TestForbiddenAddressesAreNotBelieved(t *testing.T) {
	for _, ip := range []string{
		"127.0.0.1", "::1", "169.254.68.1", "fe80::1", "0.0.0.0", "::", "224.0.0.1", "239.1.1.1", "ff02::1", "255.255.255.255",
		"fd00::1%eth0", "::ffff:127.0.0.1", "::ffff:10.0.0.1", "",
	} {
		got, err := parse(framed(`{"report":{"pods":{"a":{"ips":["` + ip + `","10.244.0.1"],"ready":true}}}}`))
		if want := reportOf("a", "10.244.0.1"); err != nil || !reflect.DeepEqual(got, &want) {
			t.Errorf("%q: got %+v, %v", ip, got, err)
		}
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	var pods []string
	for i := range maxPods + 1 {
		pods = append(pods, fmt.Sprintf(`"%d":{}`, i))
	}
	withPods := func(pods string) []byte { return framed(`{"report":{"pods":{` + pods + `}}}`) }
	for name, data := range map[string][]byte{
		"too long, by its header alone": binary.BigEndian.AppendUint32(nil, maxMessageSize+1),
		"not JSON":                      framed("\x1b[2J"),
		"too many pods":                 withPods(strings.Join(pods, ",")),
		"too many addresses":            withPods(`"a":{"ips":["10.0.0.1","10.0.0.2","10.0.0.3"]}`),
		"no address":                    withPods(`"a":{"ips":["\u001b[2J"]}`),
		"an empty UID":                  withPods(`"":{}`),
		"a long UID":                    withPods(`"` + strings.Repeat("a", maxUIDLength+1) + `":{}`),
		"a control character in a UID":  withPods(`"\u001b[2J":{}`),
	} {
		if got, err := parse(data); !errors.Is(err, errBadMessage) || strings.Contains(err.Error(), "[2J") {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestReportThatDoesNotFitIsPartial(t *testing.T) {
	longest := netip.MustParseAddr("fd00:1111:2222:3333:4444:5555:6666:7777")
	report := endpoints.Report{Pods: map[types.UID]endpoints.PodStatus{}}
	for i := range maxPods + 100 {
		report.Pods[types.UID(fmt.Sprintf("%0*d", maxUIDLength, i))] = endpoints.PodStatus{
			IPs: []netip.Addr{longest, longest, longest}, Ready: true, Terminating: true, Finished: i < 100,
		}
	}
	got, err := parse(encode(report))
	must(t, err)
	if !got.Partial || len(got.Pods) != maxPods || len(report.Pods) != maxPods+100 {
		t.Errorf("got %d of %d pods, partial: %t", len(got.Pods), len(report.Pods), got.Partial)
	}
	for uid, pod := range got.Pods {
		if pod.Finished {
			t.Fatalf("the finished pod %s took a running one's place", uid)
		}
	}
}

func FuzzMessage(f *testing.F) {
	for _, body := range []string{version1, "", `{"report":{}}`, `{"report":{"pods":{"a":{"ips":["::ffff:127.0.0.1","fe80::1%a"]}}}}`} {
		f.Add([]byte(body))
		f.Add(framed(body))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// Few mutations leave a length right, so the input is also tried as a body.
		for _, input := range [][]byte{data, framed(string(data))} {
			report, err := parse(input)
			if err != nil || report == nil {
				continue
			}
			for uid, pod := range report.Pods {
				if len(report.Pods) > maxPods || len(uid) > maxUIDLength || len(pod.IPs) > maxPodIPs {
					t.Fatalf("past a limit: %+v", report)
				}
				for _, ip := range pod.IPs {
					if plain := ip.Unmap(); !ip.IsValid() || ip.Zone() != "" || plain.IsLoopback() || plain.IsUnspecified() ||
						plain.IsLinkLocalUnicast() || plain.IsMulticast() {
						t.Fatalf("believed %s", ip)
					}
				}
			}
			if len(report.Pods) == 0 {
				report.Pods = nil
			}
			if again, err := parse(encode(*report)); err != nil || !reflect.DeepEqual(again, report) {
				t.Fatalf("%+v came back as %+v, %v", report, again, err)
			}
		}
	})
}
