"""Plain shells, and the documented environments of schedulers that cannot be installed here."""

import pytest

from harness.records import column, common

# As text n10 sorts first, which no launcher's order and no natural order does.
TASK_HOSTS = ["n9", "n9", "n10"]
LSF = {"LSB_JOBID": 870910, "LSB_DJOB_NUMPROC": 3, "LSB_MCPU_HOSTS": "n9 2 n10 1"}
PBS = {"PBS_JOBID": "8414055.pbs01.example.org", "PBS_NODEFILE": "nodefile"}
FILES = {
    "nodefile": "n9\nn9\nn10\n",
    "pe_hostfile": "n9 2 all.q@n9 UNDEFINED\nn10 1 all.q@n10 UNDEFINED\n",
    "untidy": "\ufeff# my hosts\r\n\r\n  N9  \r\nn9.example.org\r\nn10 # the slow one\r\n",
    "bin/flux": "#!/bin/sh\necho n9 n10\n",
}
ENVIRONMENTS = {
    "lsf": lambda task: LSF,
    "blaunch": lambda task: {**LSF, "LSF_PM_TASKID": task + 1},
    "jsrun": lambda task: {
        **LSF,
        "LSB_MCPU_HOSTS": "batch2 1 n9 42 n10 42",
        "JSM_NAMESPACE_RANK": task,
        "JSM_NAMESPACE_SIZE": 3,
    },
    "pbs pro": lambda task: {**PBS, "PBS_TASKNUM": f"2000000{task}"},
    "untidy node file": lambda task: {**PBS, "PBS_NODEFILE": "untidy"},
    "torque": lambda task: {**PBS, "PBS_VNODENUM": task, "PBS_NP": 3},
    "pals": lambda task: {**PBS, "PALS_APID": "f00d", "PALS_RANKID": task, "PMI_SIZE": 3},
    "grid engine": lambda task: {
        "JOB_ID": 4711,
        "SGE_TASK_ID": "undefined",
        "NSLOTS": 3,
        "PE_HOSTFILE": "pe_hostfile",
    },
    "flux": lambda task: {"FLUX_JOB_ID": "ƒD2e73NP", "FLUX_TASK_RANK": task, "FLUX_JOB_SIZE": 3},
    "plain shells": lambda task: {"SDRV_RDZV": "n9", "SDRV_WORLD_ID": "w", "SDRV_WORLD_SIZE": 3},
}


@pytest.mark.parametrize("launcher", ENVIRONMENTS)
def test_tasks_get_a_rank_and_a_local_rank(sandbox, network, records, launcher):
    hosts = {host.name: host for host in network.lan("n9", "n10")}
    (sandbox.directory / "bin").mkdir()
    sandbox.env["PATH"] += f":{sandbox.directory}/bin"
    for name, text in FILES.items():
        (sandbox.directory / name).write_text(text)
    (sandbox.directory / "bin/flux").chmod(0o755)

    tasks = [
        hosts[name].start("exec sdrv-client -- record world meet", env=ENVIRONMENTS[launcher](task))
        for task, name in reversed(list(enumerate(TASK_HOSTS)))
    ]

    assert [task.wait().stderr for task in tasks] == [""] * 3
    ranks = records.world(3)
    assert column(ranks, "HOST") == TASK_HOSTS
    assert column(ranks, "LOCAL_RANK") == ["0", "1", "0"]
    sandbox.wait_until_empty()


def test_a_node_file_of_ipv6_addresses(network, records):
    hosts = [network.add_host(name) for name in "ab"]
    for number, host in enumerate(hosts, 1):
        network.plug(host, f"fd00::{number}/64")
    (hosts[0].sandbox.directory / "nodefile").write_text("fd00::1\nfd00::2 slots=1\n")

    tasks = [host.start("sdrv-client -- record", env=PBS) for host in hosts]

    for task in tasks:
        task.wait()
    assert common(records.world(2), "MASTER_ADDR") == "fd00::1"


def test_a_kubernetes_indexed_job(network, records):
    pods = network.lan("train-0", "train-1")

    command = "sdrv-client --rdzv train-0 --world-size 2 -- record world meet"
    clients = [pod.start(command, env={"JOB_COMPLETION_INDEX": n}) for n, pod in enumerate(pods)]

    for client in clients:
        client.wait()
    assert column(records.world(2), "HOST") == ["train-0", "train-1"]


def test_kubeflow_pods_bring_several_ranks_each(network, records):
    pods = network.lan("node-0", "node-1")
    job = {"NNODES": 2, "NPROC_PER_NODE": 2, "MASTER_ADDR": "node-0", "MASTER_PORT": 29500}

    clients = [
        pod.start(
            "sdrv-client -- record world meet",
            env={f"PET_{name}": value for name, value in {**job, "NODE_RANK": index}.items()},
        )
        for index, pod in enumerate(pods)
    ]

    for client in clients:
        client.wait()
    assert column(records.world(4), "HOST") == ["node-0", "node-0", "node-1", "node-1"]


def test_a_token_file_with_a_final_newline_equals_the_variable(network, records):
    a, b = network.lan("a", "b")
    (a.sandbox.directory / "token").write_text("\ufeffa shared secret\r\n")
    client = "sdrv-client --rdzv a --world-id w --world-size 2 {} -- record world meet".format

    first = a.start(client("--token-file token"))
    b.run(client(""), env={"SDRV_TOKEN": "a shared secret"})

    first.wait()
    assert common(records.world(2), "SDRV_TOKEN") is None
