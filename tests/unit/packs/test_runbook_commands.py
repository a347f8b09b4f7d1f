"""Each program that a runbook names is at hand on the stack that fleetgen installs, or the runbook says how to get it.

The tables are from the GPU Operator's manifests, the driver image's build files and the distributions' package lists.
"""

import re

import pytest

from tests.support.specs import ROOT, example

# On the reader's machine or on any Linux host.
AT_HAND = {
    "kubectl",
    "fleetgen",
    "curl",
    "journalctl",
    "top",
    "free",
    "cat",
    "ls",
    "grep",
    "head",
    "tail",
    "tr",
    "dmesg",
}
WITH_THE_DRIVER = {"nvidia-smi", "nvidia-bug-report.sh"}
WITH_AMDS_EXPORTER = {"amd-smi"}
# What brings each program that nothing installs.
PACKAGES = {
    "compute-sanitizer": "CUDA toolkit",
    "dcgmi": "datacenter-gpu-manager",
    "ibdiagnet": "ibutils|OFED",
    "iblinkinfo": "infiniband-diags",
    "ibstat": "infiniband-diags",
    "iostat": "sysstat",
    "ipmitool": "ipmitool",
    "kubectl top": "metrics-server",
    "lctl": "Lustre",
    "lfs": "Lustre",
    "lspci": "pciutils",
    "mlxlink": "MFT|mft",
    "nfsiostat": "nfs-common|nfs-utils",
    "perfquery": "infiniband-diags",
    "pidstat": "sysstat",
    "py-spy": "py-spy",
    "sminfo": "infiniband-diags",
}
BLOCK = re.compile(r"```sh\n(.*?)```", re.DOTALL)


def faults(text):
    """What in a runbook would fail as typed."""
    script = "".join(BLOCK.findall(text)).replace("\\\n", "")
    prose = " ".join(BLOCK.sub("", text).split())
    commands = "\n".join([script, *re.findall(r"`([^`]+)`", prose)])
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"|#.*", "", script)
    started = set(re.findall(r"(?:^|\| |&& )([a-z][\w.-]*)", unquoted, re.MULTILINE))
    known = AT_HAND | WITH_THE_DRIVER | WITH_AMDS_EXPORTER | PACKAGES.keys()
    found = [f"{name} is in no table" for name in sorted(started - known)]

    def named(program, where):
        return re.search(rf"(?:^|-- |\| ){re.escape(program)}(?: |$)", where, re.MULTILINE)

    sentences = [
        part for part in re.split(r"(?<=\.) ", prose) if re.search(r"(?i)install|package|needs|comes? with", part)
    ]
    for program, package in PACKAGES.items():
        if named(program, commands) and not any(re.search(package, sentence) for sentence in sentences):
            found.append(f"nothing says how to get {program}")
    on_node = re.sub(r"kubectl exec .*", "", commands)
    if any(named(program, on_node) for program in WITH_THE_DRIVER) and "component=nvidia-driver" not in script:
        found.append("nothing says where the driver's programs are")
    if any(named(program, commands) for program in WITH_AMDS_EXPORTER) and "amd-smi-lib" not in prose:
        found.append("nothing says where AMD's program is")
    if "--gpu-reset" in commands and not re.search(
        r"(?s)device-plugin=paused.*--gpu-reset.*device-plugin=true", script
    ):
        found.append("the device plugin holds the card during the reset")
    if "--previous" in script:
        found.append("a container that has not restarted has no previous log")
    if "-l app=nvidia-dcgm-exporter" in commands:
        found.append("the exporter's own chart has other labels")
    return found


@pytest.fixture(scope="module")
def runbooks():
    results = [example(ROOT / f"specs/{name}.yaml") for name in ("ai-factory", "two-clusters", "amd")]
    return {
        path.removeprefix("runbooks/").removesuffix(".md"): result.files[path].decode()
        for result in results
        for path in result.files
        if path.startswith("runbooks/")
    }


def test_every_command_works_as_typed_or_says_what_to_install(runbooks):
    assert {name: found for name, text in runbooks.items() if (found := faults(text))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nnvtop\n```",
        "Run `dcgmi diag -r 3`.",
        "```sh\nkubectl exec POD -- py-spy dump\n```",
        "Run `nvidia-smi -pl 300`.",
        "Run `amd-smi list`.",
        "```sh\nkubectl get pods -l component=nvidia-driver\nnvidia-smi --gpu-reset\n```",
        "```sh\nkubectl logs POD --previous\n```",
    ],
)
def test_a_command_that_would_fail_is_found(text):
    assert len(faults(text)) == 1


@pytest.mark.parametrize("alert", ["GPUXidHardware", "GPUMissing", "GPUTelemetryStale"])
def test_the_runbook_asks_for_a_reboot_after_xid_119(runbooks, alert):
    assert re.search(r"XID 119[^.]*reboot", runbooks[alert])
