package check

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

const (
	policyRemedy = "set it to IfNotPresent; an image with no tag or :latest gets Always by default"
	pullRemedy   = "pull or import it, and keep image garbage collection from removing it"
)

// askRuntime reports whether the call worked. A runtime that fails is reported once, and not asked again.
func (r *run) askRuntime(call func() error) bool {
	if r.runtime == nil {
		return false
	}
	err := call()
	if err != nil {
		r.runtime = nil
		r.add(Error, Runtime, "container runtime", "it cannot be asked whether it has the pods' images: "+err.Error(),
			"start it, or name its socket with --container-runtime-endpoint")
	}
	return err == nil
}

// imageID returns "" for an image that the runtime is known to lack.
func (r *run) imageID(ctx context.Context, image string) (id string, known bool) {
	if id, known := r.images[image]; known {
		return id, true
	}
	known = r.askRuntime(func() (err error) {
		id, err = r.runtime.ImageID(ctx, image)
		return err
	})
	if known {
		r.images[image] = id
	}
	return id, known
}

func (r *run) checkSandboxImage(ctx context.Context) {
	var image string
	answered := r.askRuntime(func() (err error) {
		image, err = r.runtime.SandboxImage(ctx)
		return err
	})
	if !answered || image == "" {
		return
	}
	if id, known := r.imageID(ctx, image); known && id == "" {
		r.add(Error, ImagePull, "every pod",
			"the runtime no longer has the sandbox image "+image+", and would pull it", pullRemedy)
	}
}

func (p podCheck) checkImages(ctx context.Context) {
	for _, container := range workload.Containers(p.pod) {
		if container.ImagePullPolicy == corev1.PullAlways {
			p.fail(ImagePull, "container "+container.Name+" has imagePullPolicy: Always, "+
				"so it cannot start without its registry", policyRemedy)
		} else {
			p.checkImage(ctx, "container "+container.Name, container.Image)
		}
	}
	for _, volume := range p.pod.Spec.Volumes {
		if volume.Image != nil && volume.Image.PullPolicy == corev1.PullAlways {
			p.fail(ImagePull, "volume "+volume.Name+" has pullPolicy: Always, "+
				"so it cannot be mounted without its registry", policyRemedy)
		} else if volume.Image != nil {
			p.checkImage(ctx, "volume "+volume.Name, volume.Image.Reference)
		}
	}
}

func (p podCheck) checkImage(ctx context.Context, user, image string) {
	id, known := p.imageID(ctx, image)
	switch {
	case !known:
	case id == "":
		p.fail(ImagePull,
			fmt.Sprintf("the runtime does not have the image %s of %s, so it would be pulled", image, user), pullRemedy)
	case p.mustAuthorize(id, image):
		p.fail(ImagePull, fmt.Sprintf("kubelet would ask the registry again whether the pod may use the image %s of %s, "+
			"since none of the pod's stored pull Secrets is one that it was pulled with", image, user),
			"restart the pod while online with a pull Secret that works, "+
				"or set kubelet's imagePullCredentialsVerificationPolicy to NeverVerify")
	}
}

// pullRecord is the part of kubelet's ImagePulledRecord that says who may use an image without asking the registry.
// kubelet keeps these from Kubernetes 1.35 on.
type pullRecord struct {
	CredentialMapping map[string]struct {
		NodePodsAccessible bool `json:"nodePodsAccessible"`
		KubernetesSecrets  []struct {
			UID types.UID `json:"uid"`
		} `json:"kubernetesSecrets"`
	} `json:"credentialMapping"`
}

// mustAuthorize reports whether kubelet would ask the registry before it lets the pod use an image that is on the node.
// An earlier pull with the pod's service account does not help, since kubelet would run its credential provider again.
func (p podCheck) mustAuthorize(id, image string) bool {
	name := fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(id)))
	text, err := os.ReadFile(filepath.Join(p.KubeletRootDir, "image_manager", "pulled", name))
	if err != nil || !p.kubeletVerifiesImages() {
		// An image that kubelet did not pull is not verified, by default.
		return false
	}
	var record pullRecord
	_ = json.Unmarshal(text, &record) // kubelet, too, takes an unreadable record to allow nothing.
	allowed := record.CredentialMapping[repositoryOf(image)]
	for _, used := range allowed.KubernetesSecrets {
		if slices.ContainsFunc(p.pod.Spec.ImagePullSecrets, func(own corev1.LocalObjectReference) bool {
			query := request.Query{Resource: workload.Secrets, Namespace: p.pod.Namespace, Name: own.Name}
			secret, stored := workload.Get[corev1.Secret](p.Cache, p.node, query)
			return stored && secret.UID == used.UID
		}) {
			return false
		}
	}
	return !allowed.NodePodsAccessible
}

// verifiesImages reads kubelet's configuration where kubeadm puts it. That there are pull records does not settle the
// question, since they stay on disk under any policy.
func verifiesImages(kubeletRootDir string) bool {
	var config struct {
		Policy string          `json:"imagePullCredentialsVerificationPolicy"`
		Gates  map[string]bool `json:"featureGates"`
	}
	text, _ := os.ReadFile(filepath.Join(kubeletRootDir, "config.yaml"))
	_ = yaml.Unmarshal(text, &config) // Without it, kubelet's defaults apply.
	on, set := config.Gates["KubeletEnsureSecretPulledImages"]
	return config.Policy != "NeverVerify" && (on || !set)
}

// repositoryOf drops an image's digest and tag.
func repositoryOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon]
	}
	return image
}
