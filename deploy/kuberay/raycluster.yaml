# A standing cluster for `ray job submit`: 16 cores of runners and two GPU learners. Apply storage.yaml first.
# It has no probes, as the operator adds its own.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rllib-ntk
spec:
  rayVersion: "2.61.0" # the image's
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"} # keeps runners and trials off the head
    template:
      spec:
        securityContext: {fsGroup: 100} # lets the image's user write to the volume
        containers:
          - name: head
            image: rllib-ntk:0.1.0-cpu
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts: [{name: runs, mountPath: /mnt/runs}]
        volumes: [{name: runs, persistentVolumeClaim: {claimName: rllib-ntk-runs}}]
  workerGroupSpecs:
    - groupName: runners
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          securityContext: {fsGroup: 100}
          containers:
            - name: runner
              image: rllib-ntk:0.1.0-cpu
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts: [{name: runs, mountPath: /mnt/runs}]
          volumes: [{name: runs, persistentVolumeClaim: {claimName: rllib-ntk-runs}}]
    - groupName: learners
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          securityContext: {fsGroup: 100}
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: learner
              image: rllib-ntk:0.1.0-gpu
              resources:
                requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
              volumeMounts: [{name: runs, mountPath: /mnt/runs}]
          volumes: [{name: runs, persistentVolumeClaim: {claimName: rllib-ntk-runs}}]
