# Run folders and checkpoints. Every pod mounts this, so its storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rllib-ntk-runs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
