"""The job-array script, under a real Slurm of one node that listens on loopback alone."""

import getpass
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

from support.batch import llama_folder
from support.files import files_of
from support.llama import last_logits
from support.programs import QUANTPLAN, ROOT, quantplan, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SCRIPT = ROOT / "contrib/slurm-array.sh"


def free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The environment that reaches it."""
    folder, user = tmp_path_factory.mktemp("slurm"), getpass.getuser()
    controller, node = free_ports()
    (folder / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost=localhost(127.0.0.1)
        SlurmctldPort={controller}
        SlurmdPort={node}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        SlurmUser={user}
        SlurmdUser={user}
        AuthType=auth/none
        CredType=cred/none
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        ProctrackType=proctrack/pgid
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        SlurmdParameters=config_overrides
        ReturnToService=2
        MailProg=/bin/true
        NodeName=localhost NodeAddr=127.0.0.1 CPUs=3
        PartitionName=all Nodes=localhost Default=YES
    """)
    # The daemons bind to the address of the host's name, so in here that name is localhost.
    alone = ["unshare", "--uts", *["--map-current-user", "--keep-caps"] * (os.geteuid() != 0)]
    named = [*alone, "sh", "-c", 'hostname localhost && exec "$0" -D']
    environment = os.environ | {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "QUANTPLAN": str(QUANTPLAN),
    }
    with (folder / "log").open("w") as log:
        daemons = [
            subprocess.Popen([*named, f"/usr/sbin/{name}"], env=environment, stdout=log, stderr=log)
            for name in ("slurmctld", "slurmd")
        ]
    try:
        deadline = time.monotonic() + 120
        state = ["sinfo", "--noheader", "--format=%t"]
        while subprocess.run(state, env=environment, capture_output=True).stdout != b"idle\n":
            alive = all(daemon.poll() is None for daemon in daemons)
            assert alive and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        yield environment
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


def submit(environment, array, *arguments, status=0):
    options = ("--wait", f"--array={array}")
    run(Path("sbatch"), *options, SCRIPT, *arguments, env=environment, status=status, timeout=300)


def test_an_array_writes_the_shards_of_one_run(slurm):
    plan = (llama_folder("a model"), "--type=Q8_0", "--parents")
    quantplan("run", *plan, "--shards=3", "-o", "whole/m.gguf")
    submit(slurm, "1-3", *plan, "-o", "parts/m.gguf")
    assert files_of("parts") == files_of("whole")
    assert len(list(Path().glob("quantplan-*.log"))) == 3

    Path("parts/m-00002-of-00003.gguf").unlink()
    submit(slurm, "2", *plan, "-o", "parts/m.gguf", status=2)
    submit(slurm | {"QUANTPLAN_PARTS": "3"}, "2", *plan, "-o", "parts/m.gguf")
    assert files_of("parts") == files_of("whole")
    assert last_logits(Path("parts/m-00001-of-00003.gguf").resolve(), "hello")[1].std() > 0
