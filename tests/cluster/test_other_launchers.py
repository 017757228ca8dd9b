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


@pytest.mark.parametrize(("flags", "tasks_per_host"), [("", 2), ("--nproc-per-node 2", 1)])
def test_grid_engines_other_hosts_learn_the_size(network, records, flags, tasks_per_host):
    first, other = network.lan("n1", "n2")
    task = {"JOB_ID": 1, "JOB_NAME": "petask", "QRSH_PORT": "n1:38257", "PE_HOSTFILE": "/elsewhere"}
    server = first.start_server(env=task | {"NSLOTS": 4, "PE_HOSTFILE": None})
    client = f"sdrv-client --rdzv {server.endpoint} {flags} -- record world meet"

    tasks = [
        host.start(client, env=task | counts)
        for host, counts in [
            (other, {"NSLOTS": 2, "NHOSTS": 1}),
            (first, {"NSLOTS": 4, "NHOSTS": 2}),
        ]
        for _ in range(tasks_per_host)
    ]

    assert [task.wait().stderr for task in tasks] == [""] * len(tasks)
    assert column(records.world(4), "HOST") == ["n1", "n1", "n2", "n2"]


def test_a_size_that_nobody_tells_is_no_endless_wait(network):
    first, other = network.lan("n1", "n2")
    task = {"JOB_ID": 1, "JOB_NAME": "petask", "QRSH_PORT": "n1:38257", "NSLOTS": 2, "NHOSTS": 1}

    client = other.run(
        f"sdrv-client --rdzv {first.start_server().endpoint} --timeout 1 -- true",
        env=task,
        status=1,
    )

    assert "give --world-size" in client.stderr


def test_torque_has_its_node_file_on_the_first_host_alone(sandbox, network, records):
    first, other = network.lan("n1", "n2")
    (sandbox.directory / "nodefile").write_text("n1\nn1\nn2\nn2\n")
    (sandbox.directory / "qstat").write_text("#!/bin/sh\necho '    exec_host = n1/0-1+n2/0-1'\n")
    (sandbox.directory / "qstat").chmod(0o755)
    sandbox.env["PATH"] += f":{sandbox.directory}"
    job = {"PBS_JOBID": "7.h", "PBS_NP": 4, "PBS_NUM_NODES": 2}
    client = "sdrv-client --nproc-per-node 2 -- record world meet"

    task = other.start(client, env=job | {"PBS_VNODENUM": 2})
    first.run(client, env=job | {"PBS_VNODENUM": 0, "PBS_NODEFILE": "nodefile"})

    task.wait()
    assert column(records.world(4), "HOST") == ["n1", "n1", "n2", "n2"]


@pytest.mark.parametrize(("flags", "copies"), [("", 2), ("--nproc-per-node 2", 1)])
def test_pbs_pros_hosts_without_the_node_file_learn_the_size(network, records, flags, copies):
    first, other = network.lan("n1", "n2")
    (first.sandbox.directory / "nodefile").write_text("n1\nn1\nn2\nn2\n")
    client = f"sdrv-client --rdzv n1 {flags} -- record world meet"

    tasks = [
        host.start(client, env=PBS | variables)
        for host, variables in [(other, {"PBS_NODENUM": 1, "PBS_NODEFILE": "absent"}), (first, {})]
        for _ in range(copies)
    ]

    assert [task.wait().stderr for task in tasks] == [""] * len(tasks)
    assert column(records.world(4), "HOST") == ["n1", "n1", "n2", "n2"]


def test_an_elastic_pytorch_job(network, records):
    job = {"PET_NNODES": "2:3", "PET_RDZV_ENDPOINT": "w-0:23456", "PET_RDZV_BACKEND": "c10d"}

    pods = [
        pod.start("sdrv-client --nproc-per-node 2 -- record world meet", env=job)
        for pod in network.lan("w-0", "w-1", "w-2")
    ]

    for pod in pods:
        pod.wait()
    assert common(records.world(6), "NNODES") == "3"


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


@pytest.mark.parametrize(
    "names",
    [
        ["js-w-0-0", "js-w-0-1", "js-w-1-0", "js-w-1-1"],
        ["js-leader-0-0", "js-w-0-0", "js-w-2-0", "js-w-10-0"],
    ],
    ids=["replicas", "groups"],
)
@pytest.mark.parametrize("size", ["--world-size 4", "--nodes 4 --world-id w"])
def test_the_jobs_of_a_job_set_form_one_world(network, records, names, size):
    pods = network.lan(*names)
    command = f"sdrv-client --rdzv {names[0]}.js:29400 {size} -- record world meet"
    for pod in pods:
        pod.set_names({f"{names[0]}.js": "10.1.0.1"})

    clients = [pod.start(command, env={"JOB_COMPLETION_INDEX": pod.name[-1]}) for pod in pods[::-1]]

    for client in clients:
        client.wait()
    assert column(records.world(4), "HOST") == names


@pytest.mark.parametrize("server", ["run-2-0.run-2", "sdrv-0.sdrv", "other-w-0-0.other"])
def test_an_indexed_job_with_a_number_in_its_name_stays_a_world_of_its_own(network, server):
    plan = network.add_host("run-2-1").run(
        f"sdrv-client --dry-run --rdzv {server} --world-size 2 -- true",
        env={"JOB_COMPLETION_INDEX": 1},
    )

    assert "world: run-2\nworld size: 2\nrank: 1\n" in plan.stdout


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
