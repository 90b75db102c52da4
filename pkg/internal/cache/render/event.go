package render

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Event encodes a later event of a watch, in the format that Watch has chosen. The item is in the answer's form.
func Event(
	info *request.Info, answer *cache.Answer, format request.Format, eventType wire.EventType, stored wire.Item,
) ([]byte, error) {
	event, err := ParsedEvent(info, answer, format, eventType, stored)
	if err != nil {
		return nil, err
	}
	return event.Append(nil), nil
}

// ParsedEvent is Event before it is framed. It reads nothing from the cache, so it may be called after the read.
func ParsedEvent(
	info *request.Info, answer *cache.Answer, format request.Format, eventType wire.EventType, stored wire.Item,
) (wire.Event, error) {
	r := renderer{info: info, answer: answer, format: format}
	item, err := r.item(stored)
	if err != nil {
		return wire.Event{}, err
	}
	object, err := r.object(item)
	return wire.Event{Type: eventType, Object: object}, err
}
