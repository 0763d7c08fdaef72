# For `muster submit -f`: a launcher and three workers, all in one rack or not at all.
name: train
topology: topology.kubernetes.io/rack
roles:
  - name: launcher
    image: example.com/trainer
    command: [launch, --epochs, 10]
    resources: { cpu: 2, memory: 4Gi }
  - name: worker
    count: 3
    image: example.com/trainer
    resources: { gpu: 8 }
