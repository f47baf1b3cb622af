package clustertest

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/csi"
	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const (
	// The scheduler would add this annotation.
	claim = `{"apiVersion": "v1", "kind": "PersistentVolumeClaim",
		"metadata": {"name": "NAME", "annotations": {"volume.kubernetes.io/selected-node": "NODE"}},
		"spec": {"storageClassName": "CLASS", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}}}`
	class = `{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "NAME"}, "provisioner": "` + csi.Name + `",
		"volumeBindingMode": "WaitForFirstConsumer", "reclaimPolicy": "Retain", "parameters": PARAMETERS}`
	key = "5b1e0c7d9a4f3e2b8c6d1a0f7e9b4c3d2a5f8e1b0c7d6a9f4e3b2c1d8a7f6e5b"
)

func TestHelmLint(t *testing.T) {
	tools(t)
	chart := testenv.Source(t, "charts/tdefs-csi")
	for _, values := range []string{"", "defaultSecret=key,storageClass.secretName=", "storageClass.name=", "vault.key=k,vault.address=a,vault.role=r,vault.caConfigMap=ca"} {
		testenv.Run(t, "helm", "lint", "--strict", "--kube-version", "1.34.0", chart, "--set", values)
	}
	for values, reason := range map[string]string{
		"storageClass.secretName=":    "has no key",
		"vault.key=k":                 "vault.address is missing",
		"vault.key=k,defaultSecret=s": "cannot both",
		"root=volumes":                "absolute",
	} {
		if r := testenv.Try(t, "helm", "template", "--kube-version", "1.34.0", chart, "--set", values); !strings.Contains(r.Stderr, reason) {
			t.Errorf("%s: got %q, want %q", values, r.Stderr, reason)
		}
	}
}

// startProvisioner runs it with the chart's arguments and the chart's rights.
func (c cluster) startProvisioner(program string, d *csirig.Driver) {
	c.kubectl("-n", "tdefs", "run", "driver", "--image", "none", "--overrides", `{"spec": {"serviceAccountName": "tdefs-csi"}}`)
	config := c.dir + "/provisioner.conf"
	testenv.Run(c.t, "cp", c.dir+"/admin.conf", config)
	c.kubectl("--kubeconfig", config, "config", "set-credentials", "test", "--token", c.kubectl("-n", "tdefs", "create", "token", "tdefs-csi"))
	cmd := exec.Command(program, append(c.argsOf("provisioner"), "--csi-address", d.Socket)...)
	cmd.Env = []string{"KUBECONFIG=" + config, "NODE_NAME=" + csirig.Node, "POD_NAME=driver", "NAMESPACE=tdefs"}
	c.start("provisioner", cmd)
}

func TestOnARealAPIServer(t *testing.T) {
	provisioner := csirig.Tool(t, "csi-provisioner")
	c := newCluster(t)
	testenv.Run(t, "helm", "install", "tdefs", testenv.Source(t, "charts/tdefs-csi"), "-n", "tdefs", "--create-namespace")
	if r := testenv.Try(t, "kubectl", "auth", "can-i", "get", "secrets", "-n", "tdefs", "--as", "system:serviceaccount:tdefs:tdefs-csi"); r.Stdout != "no\n" {
		t.Errorf("may the driver read Secrets? %s", r.Output())
	}
	c.kubectl("create", "--dry-run=server", "-f", testenv.Source(t, "packaging/kubernetes/postgres.yaml"))
	t.Run("provisioning", func(t *testing.T) { c.testProvisioning(t, provisioner) })
	t.Run("Vault", c.testVault)
}

func (c cluster) testProvisioning(t *testing.T, provisioner string) {
	c.t = t
	d := csirig.Running(t)
	c.create(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "NODE"}}`, "NODE", csirig.Node)
	c.create(class, "NAME", "kept", "PARAMETERS", "{}")
	c.create(class, "NAME", "misspelt", "PARAMETERS", `{"cypher": "aes-128-xts"}`)
	for name, class := range map[string]string{"db": "tdefs", "kept": "kept", "bad": "misspelt"} {
		c.create(claim, "NAME", name, "CLASS", class, "NODE", csirig.Node)
	}
	c.create(claim, "NAME", "elsewhere", "CLASS", "tdefs", "NODE", "node-2")
	c.startProvisioner(provisioner, d)

	c.await(`parameter "cypher": unknown parameter`, "get", "events", "--field-selector", "involvedObject.name=bad")
	c.await(csirig.Node, "-n", "tdefs", "get", "csistoragecapacities", "-o", "jsonpath={..nodeTopology}")
	bound := func(name string) csirig.Claim {
		c.await("Bound", "get", "pvc", name)
		return d.Claim(c.kubectl("get", "pvc", name, "-o", "jsonpath={.spec.volumeName}"))
	}
	db, kept := bound("db"), bound("kept")
	const facts = "jsonpath={.spec.capacity.storage} {..matchExpressions[0].values[0]} {..nodePublishSecretRef.namespace}/{..nodePublishSecretRef.name}"
	if got, want := c.kubectl("get", "pv", db.Name, "-o", facts), "16Mi "+csirig.Node+" default/tdefs-key"; got != want {
		t.Errorf("the volume has %q, want %q", got, want)
	}
	db.Secret = map[string]string{"key": key}
	for _, volume := range []csirig.Claim{db, kept} {
		testenv.Must(t, volume.Publish())
		testenv.Must(t, errors.Join(os.WriteFile(volume.Target+"/row", []byte("row"), 0o600), volume.Unpublish()))
	}

	c.kubectl("delete", "pvc", "db", "kept")
	c.await("Released", "get", "pv", kept.Name)
	c.kubectl("wait", "--for=delete", "--timeout", testenv.Timeout.String(), "pv/"+db.Name)
	if left := testenv.Run(t, "ls", d.Root); left != kept.Name+"\n" {
		t.Errorf("the node has %q, want only the retained volume", left)
	}
	c.kubectl("patch", "pv", kept.Name, "-p", `{"spec": {"claimRef": null}}`)
	c.await("Available", "get", "pv", kept.Name)
	testenv.Must(t, kept.Publish())
	if row := testenv.Run(t, "cat", kept.Target+"/row"); row != "row" {
		t.Errorf("the retained volume holds %q", row)
	}
	testenv.Must(t, kept.Unpublish())
}
