package render

import (
	"bytes"
	"errors"
	"io"

	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxYAML bounds the size of a list that is converted to YAML, since that takes many times its size in memory.
const maxYAML = 8 << 20

// Get sends an answer's one object, and reports whether there is one.
func Get(info *request.Info, answer *cache.Answer, begin Begin) (found bool, err error) {
	var stored wire.Item
	err = answer.Scan(func(_ []byte, item wire.Item) error {
		stored, found = item.Clone(), true
		return nil
	})
	if err != nil {
		return false, err
	}
	if !found {
		// As for the API server, an Accept header that cannot be met is an error even if the object does not exist.
		return false, negotiate(info, answer, func(renderer) error { return nil })
	}
	return true, negotiate(info, answer, func(r renderer) error {
		item, err := r.item(stored)
		if err != nil {
			return err
		}
		object, err := r.object(item)
		if err != nil {
			return err
		}
		return r.send(encode(object), begin)
	})
}

// send writes a whole response, after converting it to YAML if the client asked for that.
func (r renderer) send(body []byte, begin Begin) (err error) {
	if r.format.YAML {
		body, err = yaml.JSONToYAML(body)
		if err != nil {
			return errFormat
		}
	}
	if _, err := begin(r.format.MediaType(), len(body)).Write(body); err != nil {
		return ErrInterrupted
	}
	return nil
}

// List sends the page of an answer that follows a token, or the first for the zero Token.
func List(info *request.Info, answer *cache.Answer, from Token, begin Begin) error {
	limit := info.Limit
	if info.AnyRV && info.Continue == "" || answer.RV == 0 {
		// The API server ignores the limit for resourceVersion=0 too. And with no resourceVersion, nothing could tie a
		// later page to the same snapshot.
		limit = 0
	}
	return negotiate(info, answer, func(r renderer) error {
		head, err := r.listHead()
		if err != nil {
			return err
		}
		pg, err := r.planList(from, limit)
		if err != nil {
			return err
		}
		if pg.remaining > 0 {
			head.Continue = Token{RV: answer.RV, After: string(pg.lastKey), Remaining: pg.remaining}.String()
			// The API server gives remainingItemCount only for a list with no selector.
			if info.Query.Labels == "" && info.Query.FieldSelector() == "" {
				head.Remaining = pg.remaining
			}
		}
		if !r.format.YAML {
			return interrupted(pg.writeList(head, begin(r.format.MediaType(), pg.size)))
		}
		if pg.size > maxYAML {
			return cache.UnknownError("it is too large to be given as YAML at once; ask for JSON, or set a limit")
		}
		var whole bytes.Buffer
		if err := pg.writeList(head, &whole); err != nil {
			return err
		}
		return r.send(whole.Bytes(), begin)
	})
}

// interrupted marks an error as having happened after Begin.
func interrupted(err error) error {
	if err != nil {
		return errors.Join(ErrInterrupted, err)
	}
	return nil
}

func (pg *page) writeList(head wire.ListHead, w io.Writer) error {
	joiner := wire.ListJoiner{Encoding: pg.format.Encoding, Head: head}
	add := func(out []byte, item wire.Item) ([]byte, error) { return joiner.AppendItem(out, item.Raw), nil }
	return pg.write(w, joiner.AppendStart(pg.buffer(), pg.size), add, joiner.AppendEnd(nil))
}
