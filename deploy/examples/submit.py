"""Submits a gang and follows it until it is bound.

Generate the client first, from the root of the repository:

    python3 -m grpc_tools.protoc -I proto --python_out=OUT --grpc_python_out=OUT proto/muster/v1/*.proto
    PYTHONPATH=OUT python3 deploy/examples/submit.py

It reads MUSTER_GATEWAY, MUSTER_GATEWAY_CA and MUSTER_TOKEN, as the muster command does.
"""

import os
from pathlib import Path

import grpc
from muster.v1 import workloads_pb2 as api
from muster.v1.workloads_pb2_grpc import WorkloadsStub


def main() -> None:
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(Path(os.environ["MUSTER_GATEWAY_CA"]).read_bytes()),
        grpc.access_token_call_credentials(os.environ["MUSTER_TOKEN"]),
    )
    with grpc.secure_channel(os.environ["MUSTER_GATEWAY"], credentials) as channel:
        muster = WorkloadsStub(channel)
        role = api.Role(count=2, image="example.com/trainer", command=["train"], resources={"gpu": "8"})
        request = api.SubmitRequest(spec=api.WorkloadSpec(roles=[role]), idempotency_key="first-run")
        name = muster.Submit(request, timeout=30).workload.name
        for event in muster.Watch(api.WatchRequest(namespace="default", name=name), timeout=600):
            nodes = sorted(pod.node for pod in event.workload.pods if pod.node)
            if len(nodes) == role.count:
                print(name, "is bound to", *nodes)
                return


if __name__ == "__main__":
    main()
