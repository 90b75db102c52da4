//go:build linux

package image

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
)

// BusyboxName is on every node. It is also the image of pod sandboxes.
const BusyboxName = "localhost/busybox:1"

// Busybox is a shell with the usual tools. Left to itself, it sleeps.
func Busybox() Image {
	busybox := Image{
		Name:       BusyboxName,
		Entrypoint: []string{"sleep", "2147483647"},
		Files:      map[string]string{"/bin/busybox": "/bin/busybox"},
		Links:      map[string]string{},
	}
	for _, applet := range []string{"cat", "date", "hostname", "httpd", "ln", "ls", "mkdir", "mv", "nslookup", "rm", "seq", "sh", "sleep", "test", "touch", "wget"} {
		busybox.Links["/bin/"+applet] = "busybox"
	}
	return busybox
}

// KubeProxy is laid out as kubeadm's DaemonSet expects, with the host's netfilter tools.
func KubeProxy(name, program string) (Image, error) {
	proxy := Image{Name: name, Files: map[string]string{"/usr/local/bin/kube-proxy": program}, Links: map[string]string{}}
	// Without this file nft lists protocols by number. A restarted kube-proxy then takes its map entries for stale, and deletes them.
	proxy.Files["/etc/protocols"] = "/etc/protocols"
	// iptables loads these at run time, and they need libraries of their own.
	linked, _ := filepath.Glob("/usr/lib/*/xtables/*.so")
	linked = append(linked, "/usr/sbin/xtables-nft-multi", "/usr/sbin/nft", "/usr/sbin/conntrack")
	listing, err := exec.Command("ldd", linked...).Output()
	if err != nil {
		return Image{}, fmt.Errorf("list the libraries of the netfilter tools: %w", err)
	}
	// ldd names each file it was given, then what that file needs.
	for _, path := range regexp.MustCompile(`/[^\s:]+`).FindAllString(string(listing), -1) {
		proxy.Files[path] = path
	}
	for _, tool := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			proxy.Links["/usr/sbin/"+tool+suffix] = "xtables-nft-multi"
		}
	}
	return proxy, nil
}
