# Three pods of 8 GPUs, placed together in one rack or not at all.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: train
spec:
  schedulingPolicy:
    gang:
      minCount: 3
  schedulingConstraints:
    topology:
      - key: topology.kubernetes.io/rack
---
apiVersion: v1
kind: Pod
metadata:
  name: train-0
  labels:
    muster.sh/pod-group: train
  annotations:
    sandbox.muster.sh/run-for: 60s
spec:
  schedulerName: muster
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "60"]
      resources:
        limits:
          nvidia.com/gpu: 8
---
apiVersion: v1
kind: Pod
metadata:
  name: train-1
  labels:
    muster.sh/pod-group: train
  annotations:
    sandbox.muster.sh/run-for: 60s
spec:
  schedulerName: muster
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "60"]
      resources:
        limits:
          nvidia.com/gpu: 8
---
apiVersion: v1
kind: Pod
metadata:
  name: train-2
  labels:
    muster.sh/pod-group: train
  annotations:
    sandbox.muster.sh/run-for: 60s
spec:
  schedulerName: muster
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "60"]
      resources:
        limits:
          nvidia.com/gpu: 8
