package rewrite

import (
	"context"
	"slices"
	"unique"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// change is one call of Notify. Changes form a list, which each watch follows at its own pace.
type change struct {
	// happened ends once the fields below are set.
	happened context.Context
	happen   func()
	inputs   []string
	next     *change
}

func newChange() *change {
	happened, happen := context.WithCancel(context.Background())
	return &change{happened: happened, happen: happen}
}

// Notify has open watches brought up to date, because the rules' edits have changed for the objects that have one of
// these Rule.Inputs. With no input named, they may have changed for any object.
func (r *Rewriter) Notify(inputs ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.upcoming
	r.upcoming = newChange()
	c.inputs, c.next = inputs, r.upcoming
	c.happen()
}

func (r *Rewriter) nextChange() *change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.upcoming
}

// overdue is what has changed since a watch was last corrected.
type overdue struct {
	everything bool
	inputs     []string
}

// collect adds the changes that have happened from c on, and returns the first that has not.
func (o *overdue) collect(c *change) *change {
	for ; c.happened.Err() != nil; c = c.next {
		o.everything, o.inputs = o.everything || len(c.inputs) == 0, append(o.inputs, c.inputs...)
	}
	return c
}

// dependents holds upstream's copy of each of a watch's objects that has inputs. A change of one input then costs the
// same however many other objects the watch has.
type dependents struct {
	objects map[string]dependent
	byInput map[string]sets.Set[string]
}

type dependent struct {
	encoding wire.Encoding
	// raw is shared by all the watches that have the object.
	raw    unique.Handle[string]
	inputs []string
}

func newDependents() *dependents {
	return &dependents{objects: map[string]dependent{}, byInput: map[string]sets.Set[string]{}}
}

// put replaces the object with that key, or with no inputs forgets it. On nil it does nothing.
func (d *dependents) put(key string, item wire.Item, inputs []string) {
	if d == nil {
		return
	}
	for _, input := range d.objects[key].inputs {
		if d.byInput[input].Delete(key).Len() == 0 {
			delete(d.byInput, input)
		}
	}
	if len(inputs) == 0 {
		delete(d.objects, key)
		return
	}
	d.objects[key] = dependent{item.Encoding, unique.Make(string(item.Raw)), inputs}
	for _, input := range inputs {
		if d.byInput[input] == nil {
			d.byInput[input] = sets.New[string]()
		}
		d.byInput[input].Insert(key)
	}
}

// of returns, in list order, the objects that have any of the inputs.
func (d *dependents) of(inputs []string) (items []wire.Item) {
	var keys []string
	for _, input := range inputs {
		keys = append(keys, d.byInput[input].UnsortedList()...)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		object := d.objects[key]
		items = append(items, wire.Item{Encoding: object.encoding, Raw: []byte(object.raw.Value())})
	}
	return items
}
