# Two pods of two ranks each. Build the image with deploy/Dockerfile, then:
#
#   kubectl create secret generic sdrv --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f job.yaml
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  # Gives each pod a name, such as train-0.train, from the moment it starts.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # sdrv restarts the ranks. When it gives up, the job has failed.
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: trainer
          image: trainer
          command:
            - sdrv-client
            - --nodes=2  # As many as completions.
            - --nproc-per-node=2
            - --max-restarts=3
            - --
            - python3
            - /usr/local/share/doc/sdrv/deploy/examples/train.py
          env:
            - name: SDRV_RDZV
              value: train-0.train:29400
            - name: SDRV_TOKEN
              valueFrom:
                secretKeyRef:
                  name: sdrv
                  key: token
          # Not a liveness probe, which would kill sound trainers when the server is lost.
          readinessProbe:
            exec:
              command: [sdrv-ctl, health]
            periodSeconds: 30
            timeoutSeconds: 10
