"""Outputs of `dcgmi diag -j` and `all_reduce_perf`, written from their source. No card has produced these.

The shapes follow `HelperJsonBuildOutput` in dcgmi/Diag.cpp of DCGM 4.6.0, 3.3.9 and 3.1.8, and src/util.cu of
nccl-tests 2.19.6. `changed` gives a status, or a status and an error, for a `(test, card)`; None leaves its result out.
"""

import json

BAD_MEMORY = {"warning": "A memory mismatch was detected", "error_id": 58, "error_category": 10, "error_severity": 2}
NO_PERSISTENCE = {"warning": "Persistence mode is disabled", "error_id": 29, "error_category": 3, "error_severity": 5}
TESTS = [  # the first level, the category, and the names in DCGM 4 and 3
    (2, "Hardware", "memory", "GPU Memory"),
    (3, "Hardware", "diagnostic", "Diagnostic"),
    (2, "Integration", "pcie", "PCIe"),
    (3, "Stress", "memory_bandwidth", "Memory Bandwidth"),
    (3, "Stress", "targeted_stress", "Targeted Stress"),
    (3, "Stress", "targeted_power", "Targeted Power"),
    (4, "Stress", "memtest", "Memtest"),
]
SOFTWARE_CHECKS = ("Denylist", "NVML Library", "Persistence Mode", "Page Retirement/Row Remap", "Inforom")


def styled(document):
    """As JsonCpp writes it."""
    return json.dumps(document, indent="\t", sort_keys=True, separators=(",", " : ")) + "\n"


def _outcome(changed, name, gpu, usual="Pass"):
    outcome = (changed or {}).get((name, gpu), usual)
    return outcome if isinstance(outcome, tuple) else (outcome, None)


def _categories(tests):
    names = dict.fromkeys(category for category, _ in tests)
    return {"test_categories": [{"category": c, "tests": [test for own, test in tests if own == c]} for c in names]}


def dcgm4(cards=2, level=3, changed=None):
    tests = []
    for first, category, name, _ in [(1, "Deployment", "software", ""), (3, "Hardware", "nccl_tests", ""), *TESTS]:
        results = []
        for gpu in range(cards):
            status, error = _outcome(changed, name, gpu, "Skip" if name == "nccl_tests" else "Pass")
            entity = {"entity_group": "GPU", "entity_group_id": 1, "entity_id": gpu}
            results += [entity | {"status": status} | ({"warnings": [error]} if error else {})] if status else []
        statuses, errors = {r["status"] for r in results}, [e for r in results for e in r.get("warnings", ())]
        summary = {"status": next((status for status in ("Fail", "Pass") if status in statuses), "Skip")}
        summary |= {"warnings": errors} if errors else {}
        if first <= level:
            tests.append((category, {"name": name, "results": results, "test_summary": summary}))
    entities = [{"device_id": "2330", "entity_id": gpu, "serial_num": f"165{gpu}"} for gpu in range(cards)]
    return {
        "DCGM Diagnostic": _categories(tests),
        "entity_groups": [{"entities": entities, "entity_group": "GPU", "entity_group_id": 1}],
        "metadata": {"Driver Version Detected": "580.95.05", "version": "4.6.0"},
    }


def dcgm3(cards=2, level=3, changed=None, old=False):
    """Version 3.3.9, or 3.1.8 if `old`. A software check has one result for the whole node."""
    tests = []
    for name in SOFTWARE_CHECKS:
        result = {"status": "Pass"}
        for (test, gpu), (status, error) in ((key, _outcome(changed, *key)) for key in changed or {}):
            if test == name:
                entry = {"warnings" if key == "warning" else key: value for key, value in error.items()}
                result = {"status": status} | ({"warnings": error["warning"]} if old else {"warnings": [entry]})
                result |= {} if old else {"gpu_id": gpu}
        tests.append(("Deployment", {"name": name, "results": [result]}))
    for first, category, name, title in TESTS:
        results = []
        for gpu in range(cards):
            status, error = _outcome(changed, name, gpu)
            result = {"gpu_ids" if old else "gpu_id": str(gpu), "status": status}
            result |= {"warnings": error["warning"] if old else [error]} if error else {}
            results.append(result if status else None)
        if first <= level:
            tests.append((category, {"name": title, "results": results}))
    serials = {} if old else {"GPU Device Serials": {str(gpu): f"165{gpu}" for gpu in range(cards)}}
    about = {"Driver Version Detected": "550.127.08", "GPU Device IDs": ["2330"] * cards, **serials}
    return {"DCGM GPU Diagnostic": _categories(tests), "version": "3.1.8" if old else "3.3.9", **about}


def dcgm318(cards=2, level=3, changed=None):
    return dcgm3(cards, level, changed, old=True)


def runtime_error(text, top="DCGM Diagnostic"):
    return {top: {"runtime_error": text, "version": "4.6.0"}}


def all_reduce(cards=2, wrong="0", bandwidth=351.2):
    lines = ["# Collective test starting: all_reduce_perf", f"# nThread 1 nGpus {cards} minBytes 536870912", "#"]
    lines += ["# Using devices"]
    lines += [
        f"#  Rank {gpu:2} Group  0 Pid      1 on     node-a device {gpu:2} [0000:{0x18 + gpu:02x}:00] NVIDIA H100"
        for gpu in range(cards)
    ]
    lines += ["#       size         count      type   redop    root     time   algbw   busbw  #wrong"]
    half = f"  {2401.5:7}  {223.56:6}  {bandwidth:6}  {wrong:>6}"
    lines += [f"{size:12}  {size // 4:12}     float     sum      -1{half}{half}" for size in (2**29, 2**30)]
    total = "0 OK" if wrong in ("0", "N/A") else "4 FAILED"
    lines += [f"# Out of bounds values : {total}", f"# Avg bus bandwidth    : {bandwidth:g} ", "#"]
    return "\n".join([*lines, "# Collective test concluded: all_reduce_perf", ""])
