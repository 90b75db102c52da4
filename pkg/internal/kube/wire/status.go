package wire

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var statusType = Type{APIVersion: "v1", Kind: "Status"}

// StatusObject encodes a Status.
func StatusObject(encoding Encoding, status metav1.Status) Object {
	status.TypeMeta = metav1.TypeMeta{}
	// A Status holds nothing that can fail to encode.
	raw, _ := status.Marshal()
	if encoding == JSON {
		raw, _ = json.Marshal(status)
	}
	return Object{statusType, Item{encoding, raw}}
}

// Status decodes the object if it is a Status.
func (o Object) Status() (metav1.Status, bool) {
	var status metav1.Status
	switch {
	case o.Type != statusType:
		return status, false
	case o.Item.Encoding == Protobuf:
		err := status.Unmarshal(o.Item.Raw)
		return status, err == nil
	}
	err := json.Unmarshal(o.Item.Raw, &status)
	return status, err == nil
}
