# The driver's image, which packaging/kubernetes/build-image.sh makes.
image: localhost/tdefs-csi:0.2.0
sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
  registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.18.0
imagePullSecrets: []

# Where each node keeps its volumes: a directory on ext4 or XFS that allows programs.
root: /var/lib/tdefs/csi
kubeletDir: /var/lib/kubelet

# The driver's default secret is in one of the next two, or there is none.
# The name of a Secret in the release's namespace, with the entry "key".
defaultSecret: ""
# A transit key, reached by Vault's Kubernetes login with the driver's service account.
vault:
  address: ""
  key: ""
  role: ""
  authMount: ""
  namespace: ""
  # The name of a ConfigMap with the entry "ca.crt".
  caConfigMap: ""

# The chart's own StorageClass. An empty name leaves it out.
storageClass:
  name: tdefs
  reclaimPolicy: Delete
  # Each claim's key is in the Secret of this name, in the claim's namespace;
  # ${pvc.name} stands for the claim's name. If empty, claims use the default secret.
  secretName: tdefs-key
  parameters: {}

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
priorityClassName: system-node-critical
# Mounts run outside the pod, so these do not count them. The driver needs
# room to stretch two passphrases at once.
resources:
  driver:
    requests: {cpu: 10m, memory: 32Mi}
  sidecars:
    requests: {cpu: 10m, memory: 32Mi}
