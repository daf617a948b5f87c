"""A real Slurm cluster of two nodes on this machine, each in a network namespace of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from helpers import wait_for

NODES = {"node1": "10.213.0.1", "node2": "10.213.0.2"}  # reachable only inside the namespaces
CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/slurmd-%n.pid
SlurmdLogFile={home}/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
ReturnToService=2
NodeName=node[1-2] CPUs=64 RealMemory=64000 Gres=gpu:8
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=scavenger Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def why_unavailable():
    if os.geteuid() != 0:
        return "a test cluster needs root"
    if missing := [
        name for name in ("slurmctld", "slurmd", "munged", "ip") if not shutil.which(name)
    ]:
        return f"{missing[0]} is missing: install slurm-wlm, munge and iproute2"
    if subprocess.run(["unshare", "--net", "--uts", "--mount", "true"]).returncode:
        return "this machine does not allow namespaces"
    return None


class Cluster:
    def __init__(self, home):
        self.home, self.holders, self.daemons = home, {}, []

    def on(self, node, *command):
        """Return a command line that runs on a node, in the current folder."""
        enter = ["nsenter", "--target", str(self.holders[node].pid), "--net", "--uts", "--mount"]
        return [
            *enter,
            f"--wd={Path.cwd()}",
            "env",
            f"SLURM_CONF={self.home}/slurm.conf",
            *map(str, command),
        ]

    def run(self, *command, node="node1", check=True):
        done = subprocess.run(self.on(node, *command), capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def submit(self, *arguments):
        return self.run("sbatch", "--parsable", *arguments)

    def field(self, job, name):
        fields = self.run("scontrol", "show", "job", job).split()
        return next(field for field in fields if field.startswith(f"{name}=")).partition("=")[2]

    def wait(self, job, seconds=240):
        """Return the state in which a job ends."""
        wait_for(lambda: not self.run("squeue", "-h", "-j", job), seconds)
        return self.field(job, "JobState")

    def start(self):
        home = self.home
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-7]\n")
        for number in range(8):
            os.mknod(home / f"gpu{number}", 0o020666, os.makedev(1, 3))
        (home / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{ip} {n}\n" for n, ip in NODES.items())
        )
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o400)

        for node in NODES:  # a sleeping process holds each node's namespaces
            script = 'hostname "$0" && mount --bind "$1" /etc/hosts && echo && exec sleep 3600'
            command = [
                "unshare",
                "--net",
                "--uts",
                "--mount",
                "sh",
                "-c",
                script,
                node,
                home / "hosts",
            ]
            self.holders[node] = subprocess.Popen(command, stdout=subprocess.PIPE)
            assert self.holders[node].stdout.readline()
        self.run(
            "ip",
            "link",
            "add",
            "eth0",
            "type",
            "veth",
            "peer",
            "name",
            "eth0",
            "netns",
            self.holders["node2"].pid,
        )
        for node, address in NODES.items():
            self.run(
                "sh",
                "-c",
                f"ip addr add {address}/24 dev eth0 && ip link set eth0 up && ip link set lo up",
                node=node,
            )

        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        self._daemon(
            "node1", "munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files
        )
        wait_for((home / "munge.socket").exists)
        self._daemon("node1", "slurmctld", "-D")
        for node in NODES:
            self._daemon(node, "slurmd", "-D")
        wait_for(
            lambda: self.run("sinfo", "-h", "-p", "main", "-o", "%t %D", check=False) == "idle 2"
        )

    def _daemon(self, node, *command):
        self.daemons.append(
            subprocess.Popen(
                self.on(node, *command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        )

    def stop(self):
        """End every process in the cluster's own namespaces: job steps leave their parents."""
        ours = {Path(f"/proc/{holder.pid}/ns/net").readlink() for holder in self.holders.values()}
        ours.discard(Path("/proc/self/ns/net").readlink())
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/net").readlink() in ours:
                    process.kill()
        for process in [*self.daemons, *self.holders.values()]:
            process.kill()
            process.communicate()


@contextmanager
def running_cluster():
    with tempfile.TemporaryDirectory(prefix="slurm-") as home:  # short, as it holds sockets
        Path(home).chmod(0o755)
        cluster = Cluster(Path(home))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
