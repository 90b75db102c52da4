package wire

// Frame is one piece of a watch. It is valid only during the call that is given it.
type Frame struct {
	Bytes []byte
	// Event has no type if Bytes is only white space, or is Unparsed.
	Event Event
	// Unparsed is set for the rest of a watch in which one frame was malformed. It may end anywhere.
	Unparsed bool
	// More is set if the next frame has arrived already, so that the two can be sent together.
	More bool
}

// Stream is the events of one watch, wherever they come from.
type Stream struct {
	Encoding Encoding
	// Reached, if set, is a version up to which the client has already been sent everything.
	Reached RV
	// Run sends each frame until the watch ends.
	Run func(send func(Frame) error) error
	// Stop makes Run return. If the cause is an ExpiredError, the client is sent a 410.
	Stop func(cause error)
	// Objects visits the watched objects as they are now.
	Objects func(visit func(Item) error) error
}

// ExpiredError says why a watch cannot go on, and its client must list again.
type ExpiredError string

func (e ExpiredError) Error() string { return string(e) }

// ErrExpired is the usual ExpiredError.
const ErrExpired ExpiredError = "what this watch continues is no longer true; list again"
