package site

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// maxNodeAddresses is how many of a Node's addresses are tried. A node may write any number into its own status.
const maxNodeAddresses = 4

var errSiteFull = fmt.Errorf("a site has at most %d nodes", MaxNodes)

// Node is a member that is known by name. Its addresses are host:port.
type Node struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses,omitempty"`
}

// membership is who the members are. Its JSON is stored, so its maps and slices are replaced and never changed.
type membership struct {
	// Answers holds the node that each of Options.Addresses stands for.
	Answers map[string]answer `json:"answers,omitempty"`
	Nodes   []Node            `json:"nodes,omitempty"`
	// Reported is the sorted names of the members that have ever sent a report.
	Reported []string `json:"reported,omitempty"`
}

type answer struct {
	Name string `json:"name"`
	// Resolved is where a host name last led, for when DNS is lost along with the cloud.
	Resolved string `json:"resolved,omitempty"`
}

// target is an address to dial. If name is set, only that node may answer.
type target struct{ address, name string }

// configured leaves out what an earlier run learned from options that are no longer given.
func (m membership) configured(options Options) membership {
	m.Answers = maps.Clone(m.Answers)
	maps.DeleteFunc(m.Answers, func(address string, _ answer) bool { return !slices.Contains(options.Addresses, address) })
	if !options.ByLabel {
		m.Nodes = nil
	}
	return m
}

// peerNames returns the members other than this node.
func (m membership) peerNames(self string) map[string]bool {
	names := map[string]bool{}
	for _, a := range m.Answers {
		names[a.Name] = true
	}
	for _, node := range m.Nodes {
		names[node.Name] = true
	}
	delete(names, self)
	return names
}

func (m membership) targets(addresses []string, self string) (targets []target) {
	add := func(t target) {
		if t.address != "" && (t.name == "" || t.name != self) && !slices.Contains(targets, t) {
			targets = append(targets, t)
		}
	}
	for _, address := range addresses {
		add(target{address: address})
		add(target{m.Answers[address].Resolved, m.Answers[address].Name})
	}
	for _, node := range m.Nodes {
		for _, address := range node.Addresses {
			add(target{address, node.Name})
		}
	}
	return targets
}

// nameAt returns the node that is expected at a target, or "".
func (s *Site) nameAt(t target) string { return cmp.Or(t.name, s.members.Answers[t.address].Name) }

// SetNodes replaces the members that are known by name, among which this node may be. If they would make the site
// larger than MaxNodes, it changes nothing.
func (s *Site) SetNodes(nodes []Node) error {
	var usable []Node
	for _, node := range nodes {
		kept := Node{Name: node.Name}
		for _, text := range node.Addresses {
			if address, err := ParseAddress(text); err == nil && len(kept.Addresses) < maxNodeAddresses {
				kept.Addresses = append(kept.Addresses, address)
			}
		}
		usable = append(usable, kept)
	}
	slices.SortFunc(usable, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })

	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.members
	next.Nodes = usable
	if size := len(next.peerNames(s.options.NodeName())) + 1; size > MaxNodes {
		return fmt.Errorf("%w, and this one would have %d", errSiteFull, size)
	}
	s.setMembers(next)
	return nil
}

// learn notes that a node has proved its name at one of Options.Addresses.
func (s *Site) learn(address string, found answer) error {
	next := s.members
	next.Answers = map[string]answer{}
	maps.Copy(next.Answers, s.members.Answers)
	displaced := next.Answers[address].Name
	next.Answers[address] = found
	// When two nodes swap addresses, one comes up first. The other is then expected at the address that the first has
	// left. To forget it would bring its pods back into their Services, at addresses that they have lost.
	if displaced != "" && displaced != found.Name {
		for _, d := range s.dialers {
			if d.name == "" && d.address != address && s.nameAt(d.target) == found.Name && d.answered != found.Name {
				next.Answers[d.address] = answer{Name: displaced}
				break
			}
		}
	}
	if len(next.peerNames(s.options.NodeName())) >= MaxNodes {
		return errSiteFull
	}
	s.setMembers(next)
	return nil
}

// setMembers stores a membership, and brings the peers, the dialers and the overlay into line with it.
func (s *Site) setMembers(next membership) {
	self := s.options.NodeName()
	names := next.peerNames(self)
	next.Reported = slices.DeleteFunc(slices.Clone(next.Reported), func(name string) bool { return !names[name] })
	previous := s.members
	if s.members = next; !reflect.DeepEqual(previous, next) {
		s.table.Put(rowKey, next)
	}
	for name, p := range s.peers {
		if !names[name] {
			p.close()
			delete(s.peers, name)
		}
	}
	for name := range names {
		if s.peers[name] == nil {
			s.peers[name] = &peer{name: name, state: Unknown, since: time.Now()}
			if slices.Contains(next.Reported, name) {
				s.peers[name].state = Silent
			}
		}
	}
	s.setDialers(next.targets(s.options.Addresses, self))
	if !slices.Equal(previous.Reported, next.Reported) {
		s.options.Overlay.SetPeers(slices.Clone(next.Reported))
	}
}

// setDialers keeps the dialers of the targets that stay, and so their connections.
func (s *Site) setDialers(targets []target) {
	old := map[target]*dialer{}
	for _, d := range s.dialers {
		old[d.target] = d
	}
	s.dialers = nil
	for _, t := range targets {
		d := old[t]
		if delete(old, t); d == nil {
			d = &dialer{target: t, created: time.Now(), failure: errNoAnswerYet, stop: func() {}}
			s.start(d)
		}
		s.dialers = append(s.dialers, d)
	}
	for _, d := range old {
		d.stop()
	}
}
