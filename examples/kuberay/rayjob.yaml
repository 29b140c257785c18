# A study as a KubeRay job, on a cluster that starts with no workers. README.md says how to use it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tuner-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tuner-nightly
spec:
  entrypoint: sh /study/job.sh
  backoffLimit: 2                       # if the head is lost, a new cluster resumes the study
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 60}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"                   # keeps builds and runs off the head
      template:
        spec:
          containers:
            - name: head
              image: registry.example.com/tuner:latest
              env:
                - {name: TUNER_HOME, value: /data/home}     # the database, the logs and the winner's artifacts
                - name: HF_TOKEN                            # only a gated model needs it
                  valueFrom:
                    secretKeyRef: {name: hugging-face, key: token, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: study, mountPath: /study}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: tuner-data}
            - name: study
              configMap: {name: tuner-study}
    workerGroupSpecs:
      - groupName: h100
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams:
          resources: '"{\"accelerator_type:H100\": 1}"'     # lets the study choose this group among several
        template:
          spec:
            nodeSelector:
              nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3     # your cluster's label may differ
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: registry.example.com/tuner:latest
                resources:
                  requests: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
