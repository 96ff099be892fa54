# kubectl create secret generic rayrec --from-literal=key=YOUR_API_KEY
# kubectl apply -f cluster/rayservice.yaml, after replacing each YOUR_ value. See docs/launching.md.
# Needs KubeRay 1.6.0 or later, for authOptions.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: rayrec
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: rayrec
        route_prefix: /
        import_path: rayrec.serve.app:build
        args:
          run: s3://YOUR_BUCKET/rayrec/shop
          serve.follow: true # a refresh of the run goes live, from any cluster
          serve.cpus: 1 # two replicas fill a pod, so the third makes the autoscaler add one
          serve.min_replicas: 2
          serve.max_replicas: 8
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: YOUR_SERVICE_ACCOUNT # reaches the bucket and the registry
          containers:
            - name: head
              image: YOUR_REGISTRY/rayrec:0.2.0
              env: &env
                - {name: RAYREC_STORAGE, value: "s3://YOUR_BUCKET/rayrec"}
                - {name: RAYREC_API_KEY, valueFrom: {secretKeyRef: {name: rayrec, key: key}}}
                - {name: RAY_SERVE_THROUGHPUT_OPTIMIZED, value: "1"}
                - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
              resources: {limits: {cpu: 2, memory: 8Gi}}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 1
        minReplicas: 1
        maxReplicas: 8 # half of them only during a rollout, for the new replicas
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: YOUR_SERVICE_ACCOUNT
            containers:
              - name: worker
                image: YOUR_REGISTRY/rayrec:0.2.0
                env: *env
                resources: {limits: {cpu: 2, memory: 8Gi}}
