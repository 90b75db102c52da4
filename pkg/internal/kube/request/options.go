package request

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Options are the query parameters that do not select objects, and so are not part of a Query.
type Options struct {
	// RV is zero both for resourceVersion=0 and for none. AnyRV is set only for the former.
	RV    wire.RV
	AnyRV bool
	// Exact is set for a list of the state at exactly RV.
	Exact    bool
	Limit    int64
	Continue string
	Timeout  time.Duration
	// Bookmarks is allowWatchBookmarks.
	Bookmarks bool
	// WatchList is sendInitialEvents=true, and SkipInitial sendInitialEvents=false.
	WatchList   bool
	SkipInitial bool
	DryRun      bool
	// ObjectRows is includeObject=Object, and BareRows includeObject=None.
	ObjectRows bool
	BareRows   bool
}

// Consistent reports whether upstream must answer with its latest state.
func (o Options) Consistent() bool { return o.RV == 0 && !o.AnyRV }

// WantsInitialEvents reports whether a watch starts with the existing objects.
func (o Options) WantsInitialEvents() bool { return o.WatchList || o.RV == 0 && !o.SkipInitial }

func (o Options) tableForm() Form {
	if o.ObjectRows {
		return TableWithObjects
	}
	return Table
}

// readParameters are those that Holdfast understands. Any other makes a read Unsupported, because it might narrow the
// answer, as shardSelector does.
var readParameters = []string{
	"allowWatchBookmarks", "continue", "fieldSelector", "includeObject", "labelSelector", "limit", "pretty",
	"resourceVersion", "resourceVersionMatch", "sendInitialEvents", "timeout", "timeoutSeconds", "watch",
}

func (info *Info) parseOptions(r *http.Request) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		info.Invalid = apierrors.NewBadRequest("query string: " + err.Error())
	}
	switch include := metav1.IncludeObjectPolicy(values.Get("includeObject")); include {
	case "", metav1.IncludeMetadata, metav1.IncludeObject, metav1.IncludeNone:
		info.ObjectRows, info.BareRows = include == metav1.IncludeObject, include == metav1.IncludeNone
	default:
		info.Invalid = apierrors.NewBadRequest("includeObject must be Metadata, Object or None")
	}
	info.Formats = parseAccept(r.Header.Get("Accept"), info.tableForm())
	if len(info.Formats) > 0 {
		info.Query.Form = info.Formats[0].Form
	}
	if !info.Verb.IsRead() {
		info.DryRun = values.Has("dryRun")
		return
	}
	for name := range values {
		if !slices.Contains(readParameters, name) {
			info.Unsupported = "it has a query parameter that Holdfast does not know"
		}
	}
	rv := values.Get("resourceVersion")
	var numeric bool
	info.RV, numeric = wire.ParseRV(rv)
	if !numeric {
		info.Unsupported = "its resourceVersion is not a number"
	}
	info.AnyRV = rv != "" && info.RV == 0
	if info.Verb != Get {
		info.parseListOptions(values)
		info.parseSelectors(values)
	}
}

func (info *Info) parseListOptions(values url.Values) {
	if isTrue(values, "watch") {
		info.Verb = Watch
	}
	info.Bookmarks = isTrue(values, "allowWatchBookmarks")
	info.Continue = values.Get("continue")
	info.Limit = max(0, info.integer(values, "limit"))
	const maxSeconds = 24 * 60 * 60
	info.Timeout = time.Duration(min(max(0, info.integer(values, "timeoutSeconds")), maxSeconds)) * time.Second

	options := internalversion.ListOptions{
		Watch:                info.Verb == Watch,
		AllowWatchBookmarks:  info.Bookmarks,
		Continue:             info.Continue,
		ResourceVersion:      values.Get("resourceVersion"),
		ResourceVersionMatch: metav1.ResourceVersionMatch(values.Get("resourceVersionMatch")),
	}
	if values.Has("sendInitialEvents") {
		send := isTrue(values, "sendInitialEvents")
		options.SendInitialEvents = &send
		info.WatchList, info.SkipInitial = send, !send
	}
	if errs := validation.ValidateListOptions(&options, true); len(errs) > 0 {
		info.Invalid = apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", errs)
	} else if info.Continue != "" && info.RV != 0 {
		info.Invalid = apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
	}
	// A list with a limit and a resourceVersion other than 0 is exact even without resourceVersionMatch.
	legacyExact := options.ResourceVersionMatch == "" && info.Limit > 0 && info.RV != 0
	info.Exact = info.Verb == List && (options.ResourceVersionMatch == metav1.ResourceVersionMatchExact || legacyExact)
}

func (info *Info) parseSelectors(values url.Values) {
	labelSelector, fieldSelector := values.Get("labelSelector"), values.Get("fieldSelector")
	if info.Query.Name != "" {
		if labelSelector+fieldSelector != "" {
			info.Unsupported = "it has both a name in its path and a selector"
		}
		return
	}
	if len(labelSelector)+len(fieldSelector) > info.maxSelectors {
		info.Unsupported = fmt.Sprintf("its selectors are longer than %d KiB", maxSelectors>>10)
		return
	}
	var err error
	info.Query, err = info.Query.WithSelectors(labelSelector, fieldSelector)
	if err != nil {
		info.Invalid = apierrors.NewBadRequest(err.Error())
	}
}

// integer returns zero for a missing parameter, and sets Invalid for one that is not an integer.
func (info *Info) integer(values url.Values, name string) int64 {
	if !values.Has(name) {
		return 0
	}
	n, err := strconv.ParseInt(values.Get(name), 10, 64)
	if err != nil {
		info.Invalid = apierrors.NewBadRequest(name + " is not an integer")
	}
	return n
}

// isTrue follows the API server, for which any value but 0 and false is true.
func isTrue(values url.Values, name string) bool {
	value := values.Get(name)
	return values.Has(name) && value != "0" && !strings.EqualFold(value, "false")
}
