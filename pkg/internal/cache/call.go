package cache

import "github.com/holdfast-edge/holdfast/pkg/internal/kube/request"

// ClientOf returns the client whose views a request goes into and is answered from.
func ClientOf(call *request.Call) Client {
	client := Client{
		Identity: call.Identity, UserAgent: call.UserAgent, Component: call.Component, IsNodeIdentity: call.IsNodeIdentity,
	}
	isEvent := call.Query.Resource.IsEvents()
	client.oneOff = call.Verb == request.Create || call.Verb == request.Delete || isEvent && call.Verb.IsWrite()
	if call.Rehearsal {
		return client.InBackground()
	}
	return client
}

// FlushFor lets an offline answer see what has just been recorded. That forces a write, so a rehearsal does without.
func (c *Cache) FlushFor(call *request.Call) {
	if !call.Rehearsal {
		c.Flush(call.HTTP.Context())
	}
}
