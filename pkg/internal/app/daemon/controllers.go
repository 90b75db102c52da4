package daemon

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/gc"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/policy"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/repair"
)

// registry lists every controller. Those that the proxy hands work to are set up before it serves.
var registry = []controller.Registration{
	{Name: repair.Name, Phase: controller.BeforeServing, Init: repair.Init},
	{Name: outbox.Name, Phase: controller.BeforeServing, Init: outbox.Init},
	{Name: gc.Name, Phase: controller.AfterServing, Init: gc.Init},
	{Name: policy.Name, Phase: controller.AfterServing, Init: policy.Init},
}
