# Restores a backup onto the chart's volume. docs/operating.md has the steps around it.
apiVersion: v1
kind: Pod
metadata:
  name: muster-restore
  namespace: muster-system
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: restore
      image: muster:0.1.0 # as in the chart's values
      args: [restore, "-", --data-dir=/var/lib/muster, --replace]
      stdin: true
      stdinOnce: true
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: data, mountPath: /var/lib/muster }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: muster-store }
