# kubectl apply -f cluster/rayjob.yaml, after replacing each YOUR_ value. See docs/launching.md.
# Needs KubeRay 1.6.0 or later, for authOptions.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayrec-tune
spec:
  entrypoint: python -m rayrec.tune all data.path=s3://YOUR_BUCKET/clicks/ name=shop search.time_budget_s=28800
  backoffLimit: 2 # the same command resumes the run
  shutdownAfterJobFinishes: true
  submitterPodTemplate: # by default it pulls the same image with no login
    spec:
      serviceAccountName: YOUR_SERVICE_ACCOUNT
      restartPolicy: Never
      containers: [{name: submitter, image: YOUR_REGISTRY/rayrec:0.2.0}]
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: YOUR_SERVICE_ACCOUNT # reaches the bucket and the registry
          containers:
            - name: head
              image: YOUR_REGISTRY/rayrec:0.2.0
              env: &env [{name: RAYREC_STORAGE, value: "s3://YOUR_BUCKET/rayrec"}]
              resources: {limits: {cpu: 4, memory: 16Gi}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: YOUR_SERVICE_ACCOUNT
            containers:
              - name: worker
                image: YOUR_REGISTRY/rayrec:0.2.0
                env: *env
                resources: {limits: {cpu: 8, memory: 24Gi, nvidia.com/gpu: 1}}
