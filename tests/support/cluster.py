"""A real SLURM cluster of two nodes, in network and mount namespaces of its own. It needs root."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from support.runs import ENVIRONMENT, wait_until

NODES = {"alpha": "127.0.1.1", "beta": "127.0.1.2"}
PROGRAMS = ("slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter")


def can_start():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


class Cluster:
    def __init__(self, folder, holder):
        self._inside = ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={folder}"]
        self._environment = ENVIRONMENT | {"SLURM_CONF": str(folder / "slurm.conf"), "OMP_NUM_THREADS": "1"}

    def start(self, *words, **options):
        return subprocess.Popen([*self._inside, *map(str, words)], env=self._environment, text=True, **options)

    def attempt(self, *words):
        """The exit status, and both streams."""
        process = self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=300)
        return process.returncode, out.strip(), err

    def run(self, *words):
        status, out, err = self.attempt(*words)
        assert status == 0, err
        return out

    def queue(self):
        """Each job's or task's state."""
        return dict(line.split() for line in self.run("squeue", "--noheader", "--array", "--format=%i %T").splitlines())

    def drain(self):
        wait_until(lambda: not self.queue(), seconds=600, pause=0.5)


@contextmanager
def running_cluster():
    with ExitStack() as stack:

        def own(process):
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        folder = Path(stack.enter_context(TemporaryDirectory(prefix="slurm")))
        folder.chmod(0o755)
        _configure(folder)
        holder = own(subprocess.Popen(["unshare", "--net", "--mount", "sleep", "3600"]))
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text().strip() == "sleep")
        cluster = Cluster(folder, holder)
        cluster.run("ip", "link", "set", "lo", "up")
        cluster.run("ip", "address", "add", f"{NODES['alpha']}/8", "dev", "lo")  # or no name would resolve
        cluster.run("mount", "--bind", folder / "hosts", "/etc/hosts")
        cluster.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        own(cluster.start("munged", "--foreground", f"--socket={folder}/munge.socket", *files, **quiet))
        wait_until((folder / "munge.socket").exists, seconds=30)
        own(cluster.start("slurmctld", "-D", **quiet))
        for node in NODES:
            own(cluster.start("unshare", "--uts", "sh", "-c", f"hostname {node} && exec slurmd -D -N {node}", **quiet))
        wait_until(lambda: cluster.run("sinfo", "--noheader", "--states=idle", "--format=%D") == "2", 60, 0.5)
        stack.callback(cluster.drain)
        stack.callback(cluster.run, "scancel", "--user=root")
        yield cluster


def _configure(folder):
    host = socket.gethostname().partition(".")[0]
    names = {"localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1", **NODES}
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    settings = {
        "ClusterName": "chartfuse",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge.socket",
        "StateSaveLocation": folder,
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "SlurmdSpoolDir": folder / "%n",
        "SlurmdParameters": "config_overrides",
        "ProctrackType": "proctrack/linuxproc",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    for port, (node, address) in enumerate(NODES.items(), 6820):
        (folder / node).mkdir()
        lines.append(f"NodeName={node} NodeAddr={address} Port={port} CPUs=4 RealMemory=8000")
    lines.append(f"PartitionName=all Nodes={','.join(NODES)} Default=YES")
    lines.append(f"PartitionName=short Nodes={','.join(NODES)} MaxTime=60 MaxNodes=1")
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
