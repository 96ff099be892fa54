# serve deploy serve/config.yaml
# That command deletes other applications that were deployed from a config; `rayrec serve` does not.
http_options:
  host: 127.0.0.1 # any other address needs RAYREC_API_KEY in the cluster's environment, or serve.public
  port: 8000
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
      RAY_SERVE_ENABLE_HA_PROXY: "1"
applications:
  - name: rayrec
    route_prefix: /
    import_path: rayrec.serve.app:build
    args:
      run: ~/rayrec-runs/shop
      serve.follow: true # a refresh of the run goes live
      serve.max_replicas: 4
