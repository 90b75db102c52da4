package daemon

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/repair"
)

// registry lists every controller. Those that the proxy hands work to are set up before it serves.
var registry = []controller.Registration{
	{Name: repair.Name, Phase: controller.BeforeServing, Init: repair.Init},
}
